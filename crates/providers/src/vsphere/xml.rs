//! The little XML that the vSphere API needs, both ways.

use std::fmt::Display;

use crate::{Error, Result};

const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// Markup. Text gets in only through [`text`] and [`Ref::as_element`], which escape it.
#[derive(Clone, Default)]
pub struct Xml(String);

impl Xml {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromIterator<Xml> for Xml {
    fn from_iter<I: IntoIterator<Item = Xml>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

pub fn text(name: &'static str, value: impl Display) -> Xml {
    Xml(format!("<{name}>{}</{name}>", quick_xml::escape::escape(value.to_string())))
}

/// The API wants children in the order of its schema.
pub fn element(name: &'static str, children: impl IntoIterator<Item = Xml>) -> Xml {
    Xml(format!("<{name}>{}</{name}>", Xml::from_iter(children).0))
}

pub fn typed(
    name: &'static str,
    kind: &'static str,
    children: impl IntoIterator<Item = Xml>,
) -> Xml {
    Xml(format!(r#"<{name} xsi:type="{kind}">{}</{name}>"#, Xml::from_iter(children).0))
}

/// The API's wrapper around a disk's or a snapshot's id.
pub fn id(name: &'static str, value: &str) -> Xml {
    element(name, [text("id", value)])
}

/// A managed object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ref {
    pub kind: String,
    pub id: String,
}

impl Ref {
    pub fn new(kind: &str, id: &str) -> Self {
        Self { kind: kind.to_owned(), id: id.to_owned() }
    }

    pub fn as_element(&self, name: &'static str) -> Xml {
        let [kind, id] = [&self.kind, &self.id].map(quick_xml::escape::escape);
        Xml(format!(r#"<{name} type="{kind}">{id}</{name}>"#))
    }
}

/// An element of a reply, without its namespace.
#[derive(Clone, Debug, Default)]
pub struct Element {
    pub name: String,
    /// A managed object's type, or else the `xsi:type`.
    pub kind: String,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn parse(document: &str) -> Result<Self> {
        let parsed = roxmltree::Document::parse(document);
        let parsed =
            parsed.map_err(|error| Error::failed(format!("the reply is not XML: {error}")))?;
        Ok(Self::from(parsed.root_element()))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The first element along a path such as `backing/fileName`.
    pub fn at(&self, path: &str) -> Option<&Element> {
        path.split('/')
            .try_fold(self, |parent, name| parent.children.iter().find(|c| c.name == name))
    }

    /// Empty if there is no such element.
    pub fn text_at(&self, path: &str) -> &str {
        self.at(path).map_or("", |found| &found.text)
    }

    pub fn need(&self, path: &str) -> Result<&Element> {
        self.at(path).ok_or_else(|| Error::failed(format!("vCenter's {} has no {path}", self.name)))
    }

    pub fn to_ref(&self) -> Ref {
        Ref::new(&self.kind, &self.text)
    }
}

impl From<roxmltree::Node<'_, '_>> for Element {
    fn from(node: roxmltree::Node) -> Self {
        let plain = node.attributes().find(|a| a.name() == "type" && a.namespace().is_none());
        let kind = plain.map(|a| a.value()).or(node.attribute((SCHEMA_INSTANCE, "type")));
        let kind = kind.and_then(|kind| kind.rsplit(':').next());
        Self {
            name: node.tag_name().name().to_owned(),
            kind: kind.unwrap_or_default().to_owned(),
            text: node.text().unwrap_or_default().to_owned(),
            children: node.children().filter(|c| c.is_element()).map(Self::from).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let nasty = r#"</password><x a="1">&amp;'"#;
        let sent =
            element("Login", [text("password", nasty), Ref::new(nasty, nasty).as_element("vm")]);
        let read = Element::parse(sent.as_str()).unwrap();
        assert_eq!(read.text_at("password"), nasty);
        assert_eq!(read.at("vm").unwrap().to_ref(), Ref::new(nasty, nasty));
    }
}
