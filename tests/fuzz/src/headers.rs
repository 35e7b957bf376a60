//! Both encodings of a frame's header.

use crate::{Check, frames};
use ringmq::wire::frame::{self, FrameWriter, Head, Split};
use ringmq::wire::header::{Encoding, Header};
use serde_json::Value;
use std::collections::BTreeMap;

pub const CHECKS: &[Check] = &[
    Check { run: json, seeds: json_seeds },
    Check { run: |bytes| drop(round_trip(Encoding::RocketMq, bytes)), seeds: binary_seeds },
];
const NUMBERS: [&str; 4] = ["code", "opaque", "flag", "version"];
const MOST_FIELDS: usize = 256;

fn headers(encoding: Encoding) -> Vec<Vec<u8>> {
    let header = |bytes: &Vec<u8>| match frame::split(bytes) {
        Ok(Split::Whole(frame, _)) => frame.header.to_vec(),
        other => panic!("{other:?}"),
    };
    frames::requests(encoding).iter().map(header).collect()
}

fn binary_seeds() -> Vec<Vec<u8>> {
    headers(Encoding::RocketMq)
}

fn json_seeds() -> Vec<Vec<u8>> {
    let other = br#"{ "code":1, "x":[{"y":null},1e3], "extFields":{"n":5,"s":"\ud83d\ude00\/"} }"#;
    [headers(Encoding::Json), vec![other.into()]].concat()
}

#[derive(Debug, PartialEq)]
struct Content {
    numbers: [i32; 3],
    remark: String,
    fields: Vec<(String, String)>,
}

fn decode(encoding: Encoding, bytes: &[u8]) -> Option<Content> {
    // A connection reuses one header, so nothing of the last one may stay.
    let mut header = Header::default();
    header.decode(Encoding::Json, br#"{"code":9,"remark":"9","extFields":{"9":"9"}}"#).unwrap();
    header.decode(encoding, bytes).ok()?;
    for (name, value) in header.fields().collect::<BTreeMap<_, _>>() {
        assert_eq!(header.field(name), Some(value));
    }
    Some(Content {
        numbers: [header.code, header.opaque, header.flag],
        remark: header.remark().into(),
        fields: header.fields().map(|(name, value)| (name.into(), value.into())).collect(),
    })
}

/// What decodes is written in both encodings, and reads back the same.
fn round_trip(encoding: Encoding, bytes: &[u8]) -> Option<Content> {
    let content = decode(encoding, bytes)?;
    for encoding in [Encoding::Json, Encoding::RocketMq] {
        let ([code, opaque, flag], mut out) = (content.numbers, Vec::new());
        let head = Head { encoding, code, opaque, flag, remark: &content.remark };
        let writer = FrameWriter::new(&mut out, head);
        content.fields.iter().fold(writer, |out, (name, value)| out.field(name, value)).finish(b"");
        let Ok(Split::Whole(frame, _)) = frame::split(&out) else { panic!("not whole") };
        assert_eq!(decode(frame.encoding, frame.header).as_ref(), Some(&content));
    }
    Some(content)
}

/// Agrees with `serde_json` on every header whose members have their usual types.
fn json(bytes: &[u8]) {
    let ours = round_trip(Encoding::Json, bytes);
    let Ok(document) = serde_json::from_slice::<Value>(bytes) else { return };
    let Some(theirs) = usual_content(&document) else { return };
    let rewritten = document.to_string();
    let mut readings = vec![decode(Encoding::Json, rewritten.as_bytes())];
    // `serde_json` forgets all but the last of a repeated name, and with it a colon.
    let colons = |text: &[u8]| text.iter().filter(|&&byte| byte == b':').count();
    let has_escaped_colon = bytes.windows(5).any(|it| it.eq_ignore_ascii_case(b"u003a"));
    if colons(bytes) == colons(rewritten.as_bytes()) && !has_escaped_colon {
        readings.push(ours);
    }
    for reading in readings {
        let mut reading = reading.expect("a usual header is refused");
        reading.fields.sort();
        assert_eq!(reading, theirs);
    }
}

fn usual_content(document: &Value) -> Option<Content> {
    let text = |value: &Value| value.as_str().or(value.is_null().then_some("")).map(String::from);
    let number = |name: &str| match &document[name] {
        Value::Null if name != "code" => Some(0),
        value => i32::try_from(value.as_i64()?).ok(),
    };
    let [code, opaque, flag, version] = NUMBERS.map(number);
    let mut fields = Vec::new();
    if !document["extFields"].is_null() {
        for (name, value) in document["extFields"].as_object()? {
            if !value.is_null() {
                fields.push((name.clone(), text(value)?));
            }
        }
    }
    fields.sort();
    version.and(text(&document["language"])).filter(|_| fields.len() <= MOST_FIELDS)?;
    Some(Content { numbers: [code?, opaque?, flag?], remark: text(&document["remark"])?, fields })
}
