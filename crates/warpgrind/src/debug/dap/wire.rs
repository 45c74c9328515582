//! The Debug Adapter Protocol's framing: JSON after a `Content-Length` header.

use serde_json::{Value, json};
use std::io::{self, BufRead, Read, Write};

const MAX_HEADER: u64 = 1 << 10;
const MAX_MESSAGE: u64 = 16 << 20;

/// `None` at the end of the input.
pub fn read(input: &mut impl BufRead) -> io::Result<Option<Value>> {
    let (mut length, mut line) = (None, String::new());
    while input.take(MAX_HEADER).read_line(&mut line)? > 0 {
        match (line.trim().split_once(':'), length) {
            (Some((name, value)), _) if name.eq_ignore_ascii_case("content-length") => {
                length = value.trim().parse().ok()
            }
            (Some(_), _) => {}
            (None, Some(length @ ..=MAX_MESSAGE)) if line.trim().is_empty() => {
                return Ok(Some(serde_json::from_reader(input.take(length))?));
            }
            _ => return Err(io::Error::other("a message must start with a Content-Length header, of at most 16 MiB")),
        }
        line.clear();
    }
    Ok(None)
}

#[derive(Default)]
pub struct Writer {
    sent: u64,
}

impl Writer {
    /// A client that has gone shows itself by the end of its input.
    fn send(&mut self, mut message: Value) {
        self.sent += 1;
        message["seq"] = self.sent.into();
        let (text, mut output) = (message.to_string(), io::stdout().lock());
        let _ = write!(output, "Content-Length: {}\r\n\r\n{text}", text.len()).and_then(|()| output.flush());
    }

    pub fn event(&mut self, event: &str, body: Value) {
        self.send(json!({"type": "event", "event": event, "body": body}));
    }

    pub fn respond(&mut self, request: &Value, result: anyhow::Result<Value>) {
        let mut response = json!({"type": "response", "request_seq": request["seq"], "command": request["command"], "success": result.is_ok()});
        match result {
            Ok(body) => response["body"] = body,
            Err(error) => {
                response["message"] = format!("{error:#}").into();
                response["body"] = json!({});
            }
        }
        self.send(response);
    }
}
