//! Signatures, against RFC 2202's second case for HMAC-SHA1.

use ringmq::wire::frame::{self, FrameWriter, Head, Split};
use ringmq::wire::header::{Encoding, Header};
use ringmq::wire::signature::{GrpcAuthorization, is_same_secret, is_signed, sign};

const SECRET: &str = "Jefe";
const TEXT: &str = "what do ya want for nothing?";
const HEX: &str = "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79";
const BASE64: &str = "7/zfauXrL6LSdBbV8YTfnCWafHk=";
/// In the order of their names, and followed by the body, they spell `TEXT`.
const FIELDS: [(&str, &str); 3] = [("b", "ya "), ("AccessKey", "what "), ("a", "do ")];
const BODY: &[u8] = b"want for nothing?";

fn is_accepted(before: &[(&str, &str)], after: &[(&str, &str)]) -> bool {
    let mut bytes = Vec::new();
    let writer = FrameWriter::new(&mut bytes, Head::request(Encoding::RocketMq, 310, 1));
    let fields = before.iter().chain(&FIELDS).chain(&[("Signature", BASE64)]).chain(after);
    fields.fold(writer, |writer, (name, value)| writer.field(name, value)).finish(BODY);
    let Ok(Split::Whole(frame, _)) = frame::split(&bytes) else { panic!("a whole frame") };
    let mut header = Header::default();
    header.decode(frame.encoding, frame.header).unwrap();
    is_signed(SECRET, &header, frame.body)
}

#[test]
fn a_remoting_signature_covers_the_values_in_the_order_of_their_names() {
    assert_eq!(sign(SECRET, FIELDS, BODY), BASE64);
    assert!(is_accepted(&[], &[]));
    assert!(is_accepted(&FIELDS, &[]), "Java's binary encoding repeats fields");
    assert!(is_accepted(&[], &[("SecurityToken", "t")]), "Go does not sign its token");
    assert!(!is_accepted(&[], &[("b", "other")]));
    assert!(!is_accepted(&[("topic", "other")], &[]));
    for signature in ["", &BASE64[..8], &BASE64.repeat(3), "not base64"] {
        assert!(!is_accepted(&[], &[("Signature", signature)]), "{signature}");
    }
}

#[test]
fn a_grpc_signature_covers_the_time() {
    let written = GrpcAuthorization::write("shop", SECRET, TEXT);
    assert!(written.ends_with(&HEX.to_uppercase()));
    let of_go =
        format!("MQv2-HMAC-SHA1 Credential=shop//Rocketmq, SignedHeaders=x, Signature={HEX}");
    for header in [&written, &of_go] {
        let parsed = GrpcAuthorization::parse(header).unwrap();
        assert_eq!(parsed.user, "shop");
        assert!(parsed.is_signed(SECRET, TEXT.as_bytes()));
        assert!(!parsed.is_signed(SECRET, b"later") && !parsed.is_signed("other", TEXT.as_bytes()));
    }
    for end in 0..of_go.len() {
        assert!(GrpcAuthorization::parse(&of_go[..end]).is_none());
    }
    assert!(GrpcAuthorization::parse(&of_go.replace("ef", "é")).is_none());
}

#[test]
fn a_password_must_be_the_whole_secret() {
    assert!(is_same_secret(SECRET, b"Jefe"));
    assert!(["", "Jef", "Jefe\0", "jefe"].iter().all(|it| !is_same_secret(SECRET, it.as_bytes())));
}
