//! Reads the kubelet's `vol_data.json`.

use std::collections::HashMap;
use std::io::{self, Read};

use unmoor_model::kubelet::VOL_DATA;
use unmoor_model::report::{Identity, Record};

use super::folder::Folder;

/// The kubelet writes a few hundred bytes.
pub const MAX_BYTES: u64 = 16 * 1024;

pub fn read(folder: &Folder) -> io::Result<Record> {
    let Some(file) = folder.file(VOL_DATA)? else { return Ok(Record::Missing) };
    let mut json = Vec::with_capacity(512);
    if file.take(MAX_BYTES + 1).read_to_end(&mut json)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("{VOL_DATA} is over {MAX_BYTES} bytes")));
    }
    Ok(parse(&json).map_or_else(|why| Record::Damaged { why }, Record::Intact))
}

/// A record is damaged when the kubelet cannot use it. That reads the first JSON value as a map of
/// strings, ignores what follows, and knows no byte order mark.
fn parse(json: &[u8]) -> Result<Identity, String> {
    type Fields = HashMap<String, Option<String>>;
    let first = serde_json::Deserializer::from_slice(json).into_iter::<Fields>().next();
    let mut fields = first.ok_or("the file is empty")?.map_err(|error| {
        format!(
            "not the JSON that the kubelet reads (line {}, column {})",
            error.line(),
            error.column()
        )
    })?;
    let mut field = |name: &str| fields.remove(name).flatten().filter(|value| !value.is_empty());
    let (driver, handle) = (field("driverName").zip(field("volumeHandle")))
        .ok_or("driverName or volumeHandle is missing")?;
    let ephemeral = field("volumeLifecycleMode").is_some_and(|mode| mode == "Ephemeral");
    Ok(Identity { driver, handle, ephemeral })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELDS: &str = r#""driverName":"d","volumeHandle":"v""#;

    #[test]
    fn what_the_kubelet_can_use_is_intact() {
        let identity = Identity { driver: "d".into(), handle: "v".into(), ephemeral: false };
        for json in [
            format!("{{{FIELDS}}}\n"),
            format!("{{\r\n{FIELDS}\r\n}}\r\n"),
            format!("{{{FIELDS}}}\0\0\0\0"),
            format!("{{{FIELDS}}}\nof a longer record\"}}\n"),
            format!("{{\"driverName\":\"earlier\",\"nodeName\":null,{FIELDS}}}"),
        ] {
            assert_eq!(parse(json.as_bytes()).as_ref(), Ok(&identity), "{json:?}");
        }
        let inline = format!("{{{FIELDS},\"volumeLifecycleMode\":\"Ephemeral\"}}");
        assert!(parse(inline.as_bytes()).unwrap().ephemeral);
    }

    #[test]
    fn anything_else_is_damaged_and_says_why() {
        let whole = format!("{{{FIELDS}}}");
        let wide = whole.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let cases: [(Vec<u8>, &str); 10] = [
            ("".into(), "the file is empty"),
            ("\r\n".into(), "the file is empty"),
            (vec![0; 300], "not the JSON"),
            (format!("\u{feff}{whole}").into(), "(line 1, column 1)"),
            (wide, "not the JSON"),
            (format!("{{{FIELDS}\0\0").into(), "not the JSON"),
            (b"{\"driverName\":\"d\",\"volumeHandle\":\"\xff\"}".to_vec(), "not the JSON"),
            (format!("{{{FIELDS},\"other\":1}}").into(), "not the JSON"),
            (r#"["pv","v","d"]"#.into(), "not the JSON"),
            (r#"{"driverName":"d","volumeHandle":""}"#.into(), "is missing"),
        ];
        for (json, expected) in cases {
            let why = parse(&json).unwrap_err();
            assert!(why.contains(expected), "{json:?}: {why}");
        }
    }
}
