//! Results as JUnit XML.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::output::printable;

pub struct Suite {
    pub name: String,
    pub class: &'static str,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: String,
    pub seconds: f64,
    pub outcome: Outcome,
    /// The cause or the reason, or what a passing case measured.
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Passed,
    Failed,
    /// It could not start, or did not finish.
    Error,
    Skipped,
}

type Xml<'a> = Writer<&'a mut Vec<u8>>;

pub fn write(suites: &[Suite], bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(&mut *bytes, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let name = match suites {
        [only] => &only.name,
        _ => "hcq",
    };
    let cases: Vec<_> = suites.iter().flat_map(|suite| &suite.cases).collect();
    group(&mut xml, "testsuites", name, &cases, |xml| {
        suites.iter().try_for_each(|Suite { name, class, cases }| {
            group(xml, "testsuite", name, &Vec::from_iter(cases), |xml| {
                cases.iter().try_for_each(|one| case(xml, class, one))
            })
        })
    })?;
    bytes.push(b'\n');
    Ok(())
}

fn group<'a>(
    xml: &mut Xml<'a>,
    tag: &str,
    name: &str,
    cases: &[&Case],
    content: impl FnOnce(&mut Xml<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let count = |outcome| cases.iter().filter(|case| case.outcome == outcome).count().to_string();
    let totals = [
        ("name", legal(name)),
        ("tests", cases.len().to_string()),
        ("failures", count(Outcome::Failed)),
        ("errors", count(Outcome::Error)),
        ("skipped", count(Outcome::Skipped)),
        ("time", format!("{:.3}", cases.iter().fold(0.0, |sum, case| sum + case.seconds))),
    ];
    let totals = totals.iter().map(|(key, value)| (*key, value.as_str()));
    xml.create_element(tag).with_attributes(totals).write_inner_content(content).map(drop)
}

fn case(xml: &mut Xml<'_>, class: &str, case: &Case) -> io::Result<()> {
    let (name, detail) = (legal(&case.name), legal(&case.detail));
    let time = format!("{:.3}", case.seconds);
    let attributes = [("classname", class), ("name", &name), ("time", &time)];
    let element = xml.create_element("testcase").with_attributes(attributes);
    let tag = match case.outcome {
        Outcome::Passed if detail.is_empty() => return element.write_empty().map(drop),
        Outcome::Passed => "system-out",
        Outcome::Failed => "failure",
        Outcome::Error => "error",
        Outcome::Skipped => "skipped",
    };
    element.write_inner_content(|xml| {
        let inner = xml.create_element(tag);
        match case.outcome {
            Outcome::Passed => inner.write_text_content(BytesText::new(&detail)),
            _ => inner.with_attribute(("message", &*detail)).write_empty(),
        }
        .map(drop)
    })?;
    Ok(())
}

/// XML cannot hold most control characters, nor U+FFFE and U+FFFF, even as references.
fn legal(text: &str) -> String {
    printable(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}
