//! Frames and their headers, in both encodings.

use crate::{damaged, edits, seeded, text};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use ringmq::wire::frame::{self, FrameWriter, Head, Split};
use ringmq::wire::header::{Encoding, Header};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
struct Content {
    code: i32,
    opaque: i32,
    flag: i32,
    remark: String,
    fields: BTreeMap<String, String>,
}

impl Content {
    fn of(header: &Header) -> Self {
        let fields = header.fields().map(|(name, value)| (name.into(), value.into())).collect();
        let Header { code, opaque, flag, .. } = *header;
        Self { code, opaque, flag, remark: header.remark().into(), fields }
    }

    fn frame(&self, encoding: Encoding, body: &[u8]) -> Vec<u8> {
        let (mut out, &Self { code, opaque, flag, .. }) = (Vec::new(), self);
        let head = Head { encoding, code, opaque, flag, remark: &self.remark };
        let writer = FrameWriter::new(&mut out, head);
        self.fields.iter().fold(writer, |out, (name, value)| out.field(name, value)).finish(body);
        out
    }

    fn json(&self) -> Value {
        let Self { code, opaque, flag, remark, fields } = self;
        json!({"code": code, "opaque": opaque, "flag": flag, "remark": remark, "extFields": fields})
    }
}

fn content() -> impl Strategy<Value = Content> {
    let code = prop_oneof![any::<i16>().prop_map(i32::from), any::<i32>()];
    (code, any::<[i32; 2]>(), text(), btree_map(text(), text(), 0..5)).prop_map(
        |(code, [opaque, flag], remark, fields)| Content { code, opaque, flag, remark, fields },
    )
}

fn encoding() -> impl Strategy<Value = Encoding> {
    prop_oneof![Just(Encoding::Json), Just(Encoding::RocketMq)]
}

fn any_json() -> impl Strategy<Value = Value> {
    let number = any::<f64>().prop_map(Value::from);
    let leaf = prop_oneof![any::<Option<bool>>().prop_map_into(), number, text().prop_map_into()];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let object = btree_map(text(), inner.clone(), 0..3).prop_map(Value::from_iter);
        prop_oneof![vec(inner, 0..3).prop_map_into(), object]
    })
}

fn decode(encoding: Encoding, bytes: &[u8]) -> Option<Content> {
    // A connection reuses one header, so nothing of the last one may stay.
    let mut header = Header::default();
    let last = br#"{"code":9,"opaque":9,"flag":9,"remark":"last","extFields":{"last":"9"}}"#;
    header.decode(Encoding::Json, last).unwrap();
    let outcome = header.decode(encoding, bytes);
    let content = Content::of(&header);
    outcome.ok().map(|()| content)
}

/// As an encoder that writes only ASCII would.
fn escape_all(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x80) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04X}"),
    };
    json.encode_utf16().map(escape).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_frame_reads_back(content in content(), encoding in encoding(), body: Vec<u8>, next: Vec<u8>) {
        let bytes = content.frame(encoding, &body);
        let stream = [&bytes[..], &next].concat();
        let Ok(Split::Whole(frame, taken)) = frame::split(&stream) else { panic!("not whole") };
        prop_assert_eq!((taken, frame.body), (bytes.len(), &body[..]));
        prop_assert_eq!(decode(frame.encoding, frame.header), Some(content));
    }

    #[test]
    fn a_part_of_a_frame_asks_for_more(content in content(), encoding in encoding(), body: Vec<u8>) {
        let bytes = content.frame(encoding, &body);
        for length in 0..bytes.len() {
            let Ok(Split::Needs(needed)) = frame::split(&bytes[..length]) else { panic!("{length}") };
            prop_assert!(length < needed && needed <= bytes.len());
        }
    }

    #[test]
    fn serde_json_reads_our_headers(content in content()) {
        let found: Value = serde_json::from_slice(&content.frame(Encoding::Json, b"")[8..]).unwrap();
        for (name, value) in content.json().as_object().unwrap() {
            prop_assert!(found[name] == *value || (*value == "" && found[name].is_null()));
        }
    }

    #[test]
    fn we_read_serde_jsons_headers(content in content(), unknown in any_json()) {
        let mut json = content.json();
        json["fromTheFuture"] = unknown;
        for text in [format!("{json}"), format!("{json:#}"), escape_all(&json.to_string())] {
            prop_assert_eq!(decode(Encoding::Json, text.as_bytes()), Some(content.clone()));
        }
    }

    #[test]
    fn a_damaged_header_that_both_parsers_take_means_the_same(content in content(), edits in edits()) {
        let bytes = damaged(content.json().to_string().into(), &edits);
        let theirs = serde_json::from_slice::<Value>(&bytes);
        if let (Some(ours), Ok(theirs)) = (decode(Encoding::Json, &bytes), theirs) {
            for (name, value) in ours.json().as_object().unwrap() {
                prop_assert!(theirs[name].is_null() || theirs[name] == *value);
            }
        }
    }

    #[test]
    fn a_damaged_frame_never_panics(content in content(), encoding in encoding(), edits in edits()) {
        let bytes = content.frame(encoding, b"body");
        decode(encoding, &damaged(bytes[8..].to_vec(), &edits));
        if let Ok(Split::Whole(frame, _)) = frame::split(&damaged(bytes, &edits)) {
            decode(frame.encoding, frame.header);
        }
    }

    #[test]
    fn noise_never_panics(bytes: Vec<u8>, encoding in encoding()) {
        drop(frame::split(&bytes));
        decode(encoding, &bytes);
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let header = format!(r#"{{"code":1,"deep":{}"#, "[".repeat(500_000));
    assert_eq!(decode(Encoding::Json, header.as_bytes()), None);
}
