//! Checks Signature Version 4, without the library that the product signs with.

use axum::http::HeaderMap;
use ring::hmac;
use sha2::{Digest, Sha256};

use super::books::REGION;
use super::request::{Answer, refuse};

pub const ACCESS_KEY: &str = "lab-access-key";
pub const SECRET_KEY: &str = "lab-secret-key";

pub fn verify(headers: &HeaderMap, body: &[u8], session: &str) -> Answer<()> {
    let header =
        |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let field = |name: &str| {
        header("authorization")
            .split([' ', ','])
            .find_map(|part| part.strip_prefix(name))
            .unwrap_or_default()
    };
    let (time, signed) = (header("x-amz-date"), field("SignedHeaders="));
    let scope = format!("{}/{REGION}/ec2/aws4_request", time.get(..8).unwrap_or_default());

    let canonical_headers: String =
        signed.split(';').map(|name| format!("{name}:{}\n", header(name))).collect();
    let canonical =
        format!("POST\n/\n\n{canonical_headers}\n{signed}\n{}", hex::encode(Sha256::digest(body)));
    let statement =
        format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex::encode(Sha256::digest(canonical)));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature = scope
        .split('/')
        .chain([statement.as_str()])
        .fold(format!("AWS4{SECRET_KEY}").into_bytes(), sign);

    if field("Credential=") != format!("{ACCESS_KEY}/{scope}")
        || field("Signature=") != hex::encode(signature)
    {
        return refuse(
            "AuthFailure",
            "AWS was not able to validate the provided access credentials",
        );
    }
    if header("x-amz-security-token") != session {
        return refuse("RequestExpired", "Request has expired.");
    }
    Ok(())
}
