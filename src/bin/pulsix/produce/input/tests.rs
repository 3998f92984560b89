//! Input as people save it gives the clean file's messages, or an error that names the cause.

use std::time::{Duration, UNIX_EPOCH};

use super::*;

const TEXT: Format = Format { json: false, longest_line: 200 };
const JSON: Format = Format { json: true, ..TEXT };

type Lines = Vec<(u64, Result<Message, String>)>;

/// Gives out at most `step` bytes a read.
struct Trickle<'a> {
    bytes: &'a [u8],
    step: u64,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::take(&mut self.bytes, self.step).read(buffer)
    }
}

fn read_all(reader: impl Read, format: Format) -> (Lines, Option<String>) {
    let mut lines = Vec::new();
    let result = read(reader, format, |entries| {
        lines.extend(entries.into_iter().map(|entry| (entry.line, entry.message)));
        true
    });
    (lines, result.err().map(|error| error.to_string()))
}

/// Also checks that the result does not depend on where reads end.
fn parse(bytes: impl AsRef<[u8]>, format: Format) -> (Lines, Option<String>) {
    let bytes = bytes.as_ref();
    let whole = read_all(bytes, format);
    for step in [1, 2, 3, 7] {
        assert_eq!(read_all(Trickle { bytes, step }, format), whole, "{step} bytes a read");
    }
    whole
}

fn record(line: &str) -> Result<Message, String> {
    let (mut lines, error) = parse(line, JSON);
    assert_eq!((lines.len(), error), (1, None));
    lines.remove(0).1
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn marks_line_ends_and_encodings_do_not_change_the_messages() {
    let expected = vec![(1, Ok(Message::new(" žluť "))), (2, Ok(Message::new("注文 😀")))];
    for input in [
        " žluť \n注文 😀\n".into(),
        " žluť \n注文 😀".into(),
        " žluť \r\n注文 😀\r\n\r\n \t\n".into(),
        "\u{feff} žluť \n注文 😀\n".into(),
        "\u{feff} žluť \n\u{feff}注文 😀\n\u{feff}\r\n".into(),
        utf16("\u{feff} žluť \r\n注文 😀\r\n", u16::to_le_bytes),
        utf16("\u{feff} žluť \n注文 😀", u16::to_be_bytes),
    ] {
        assert_eq!(parse(&input, TEXT), (expected.clone(), None), "{input:?}");
    }
}

#[test]
fn blank_lines_keep_their_numbers_and_other_bytes_pass_unchanged() {
    assert_eq!(parse(b"\n\n\xE9\r\x00\n", TEXT), (vec![(3, Ok(Message::new(&b"\xE9\r\x00"[..])))], None));
    assert_eq!(parse("", TEXT), (vec![], None));
}

#[test]
fn short_first_line_does_not_wait_for_more() {
    let mut parser = Parser::new(TEXT);
    parser.push("a\n".into(), false).unwrap();
    assert_eq!(parser.entries.len(), 1);
}

#[test]
fn encodings_that_would_be_misread_are_named() {
    assert!(parse(utf16("paid\n", u16::to_le_bytes), TEXT).1.unwrap().contains("UTF-16 without"));
    assert!(parse(b"\xFF\xFE\0\0a\0\0\0", TEXT).1.unwrap().contains("UTF-32"));
    assert!(parse("a\rb\r", TEXT).0[0].1.as_ref().unwrap_err().contains("CR alone"));
}

#[test]
fn broken_utf16_ends_the_input_after_the_lines_before_it() {
    for tail in [&b"b"[..], b"\x00\xD8", b"\x00\xDCb\0\n\0"] {
        let (lines, error) = parse([&utf16("\u{feff}a\nb", u16::to_le_bytes), tail].concat(), TEXT);
        assert_eq!(lines, [(1, Ok(Message::new("a")))]);
        assert!(error.unwrap().contains("UTF-16"));
    }
}

#[test]
fn line_past_the_limit_is_refused_and_the_rest_go_on() {
    let longest = "x".repeat(TEXT.longest_line);
    let (lines, error) = parse(format!("{longest}\r\n{longest}y\n{longest}{longest}\nlast"), TEXT);
    let kept: Vec<_> = lines.iter().map(|(line, message)| (*line, message.is_ok())).collect();
    assert_eq!((kept, error), (vec![(1, true), (2, false), (3, false), (4, true)], None));
}

#[test]
fn endless_line_ends_the_input() {
    let (lines, error) = read_all(b"good\n".chain(io::repeat(b'x')), TEXT);
    assert_eq!(lines[0], (1, Ok(Message::new("good"))));
    assert!(lines[1].1.as_ref().unwrap_err().contains("--memory-limit"));
    assert_eq!(error.unwrap(), "line 2 seems to have no end");
}

#[test]
fn record_fields_become_the_message() {
    let at = UNIX_EPOCH + Duration::from_millis(1_714_564_800_250);
    let plain = || Message::new("a");
    for (line, expected) in [
        (r#"{"value":"a\n\u017e"}"#, Message::new("a\nž")),
        (r#"{"value":{"n": 1.10}}"#, Message::new(r#"{"n": 1.10}"#)),
        (r#"{"value":""}"#, Message::new("")),
        (r#"{"value_base64":"/wA="}"#, Message::new(vec![0xFF, 0])),
        (r#"{"value":null,"key":"k"}"#, Message::tombstone("k")),
        (r#"{"value":null,"key":null}"#, Message::without_value()),
        (r#"{"value":"a","key":12345678901234567890123}"#, plain().key("12345678901234567890123")),
        (r#"{"value":"a","key":null,"ordering_key":"o"}"#, plain().ordering_key("o")),
        (r#"{"value":"a","properties":{"a":"b","n":1,"z":null}}"#, plain().property("a", "b").property("n", "1")),
        (r#"{"value":"a","event_time":1714564800250}"#, plain().event_time(at)),
        (r#"{"value":"a","event_time":"2024-05-01T14:00:00.25+02:00"}"#, plain().event_time(at)),
        (r#"{"value":"a","deliver_after":"2s"}"#, plain().deliver_after(Duration::from_secs(2))),
        (r#"{"topic":"t","partition":0,"id":"x","value":"a","publish_time":1,"redeliveries":0}"#, plain()),
    ] {
        assert_eq!(record(line), Ok(expected), "{line}");
    }
}

#[test]
fn invalid_record_says_what_is_wrong() {
    for (line, cause) in [
        (r#"{"value":"a","kye":"k"}"#, "unknown field `kye`: the fields are value, "),
        (r#"{"key":"k"}"#, "neither"),
        (r#"{"value":"a","value_base64":"YQ=="}"#, "both"),
        (r#"{"value":"a","value":"b"}"#, "duplicate field `value`"),
        (r#"{"value_base64":"?"}"#, "`value_base64`: not valid base64"),
        (r#"{"value":"\ud800"}"#, "`value`: "),
        (r#"{"value":"a","key":["k"]}"#, "`key`: "),
        (r#"{"value":"a","properties":"b"}"#, "`properties`: "),
        (r#"{"value":"a","event_time":"2024-05-01 12:00"}"#, "`event_time`: "),
        (r#"{"value":"a","deliver_after":5}"#, "`deliver_after`: "),
        (r#"{"value":"a"},"#, "column 14"),
        (r#"{"value":"a""#, "does not end on this line"),
        ("paid", "expected a JSON object"),
        (r#"[{"value":"a"}]"#, "JSON array"),
    ] {
        let error = record(line).unwrap_err();
        assert!(error.contains(cause) && !error.contains("line 1"), "{line}: {error}");
    }
}

#[test]
fn joined_files_of_records_lose_their_marks() {
    let expected = vec![(1, Ok(Message::new("1"))), (2, Ok(Message::new("1")))];
    assert_eq!(parse("\u{feff}{\"value\":1}\n".repeat(2), JSON), (expected, None));
}

#[test]
fn object_over_several_lines_sends_nothing() {
    for input in ["{\n\"value\":\n{\"value\":1}\n}\n", "{\"key\":1,\"value\":[\n{\"value\":1}\n]}"] {
        let (lines, error) = parse(input, JSON);
        assert_eq!(lines, []);
        assert!(error.unwrap().contains("jq -c"));
    }
}

#[test]
fn array_over_several_lines_sends_nothing() {
    for input in ["[\n{\"value\":1},\n{\"value\":2}\n]\n", "[{\"value\":1},\n{\"value\":2}\n]"] {
        let (lines, error) = parse(input, JSON);
        assert_eq!(lines, []);
        assert!(error.unwrap().contains("JSON array"));
    }
}

#[test]
fn utf16_without_a_mark_is_refused_even_if_its_first_line_is_one_character() {
    let (lines, error) = parse(utf16("a\nb\n", u16::to_le_bytes), TEXT);
    assert!(lines.is_empty() && error.is_some_and(|error| error.contains("without a byte order mark")));
}
