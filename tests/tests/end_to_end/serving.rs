//! `espalier serve`, over real sockets on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use espalier_common::limits::{MAX_REQUEST_BYTES, MAX_REQUEST_TREES, MAX_WORDS};
use espalier_tests::{Job, Project, wait_until};
use serde_json::{Value, json};

use crate::commands::{assert_refused, json, output, trained};

const MODEL: &str = "--model=run/best --precision=fp32 --threads=1";

pub struct Server {
    job: Job,
    address: String,
}

impl Server {
    fn start(project: &Project, queue: usize) -> Self {
        let arguments = format!("serve {MODEL} --listen=127.0.0.1:0 --queue={queue}");
        Self::listen(project.espalier(&Vec::from_iter(arguments.split(' '))))
    }

    /// Waits until `job`, which is `espalier serve`, listens.
    pub fn listen(mut job: Job) -> Self {
        job.wait_until(|job| job.stderr().contains("http://") && job.stderr().ends_with('\n'));
        let address = job.stderr().split_once("http://").unwrap().1.trim().to_owned();
        Self { job, address }
    }

    /// Sends a request but for its body.
    fn open(&self, route: &str, bytes: usize, header: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let head = format!("{route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{header}");
        write!(stream, "{head}Content-Length: {bytes}\r\n\r\n").unwrap();
        stream
    }

    fn send(&self, route: &str, body: &str) -> TcpStream {
        let mut stream = self.open(route, body.len(), "");
        stream.write_all(body.as_bytes()).unwrap();
        stream
    }

    pub fn parse(&self, request: Value) -> (u16, Value) {
        response(self.send("POST /parse", &request.to_string()))
    }
}

fn response(mut stream: TcpStream) -> (u16, Value) {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), json(body))
}

#[test]
fn concurrent_clients_each_get_what_parse_prints_for_their_own_text() {
    let project = trained();
    project.write("texts.txt", output(&project, "convert dev.txt --to text"));
    let printed = output(&project, &format!("parse {MODEL} texts.txt --json"));
    let expected: Vec<Value> = printed.lines().map(json).collect();
    let server = &Server::start(&project, 1000);
    thread::scope(|scope| {
        for (client, share) in expected.chunks(5).enumerate() {
            scope.spawn(move || {
                for expected in share {
                    let k_best = (client % 2 == 0).then_some(2);
                    let (status, answer) =
                        server.parse(json!({ "text": expected["text"], "k_best": k_best }));
                    assert_eq!((status, &answer["root"]), (200, &expected["root"]));
                    assert_eq!(answer["alternatives"].as_array().map(Vec::len), k_best);
                }
            });
        }
    });

    let (status, answer) = server.parse(json!({ "texts": ["", expected[0]["text"]] }));
    assert_eq!((status, &answer["results"][0]["error"]), (200, &json!("there are no words")));
    assert_eq!(answer["results"][1]["tree"], expected[0]["tree"]);
    assert_eq!(server.parse(json!({ "texts": [] })), (200, json!({ "results": [] })));
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let project = trained();
    let server = Server::start(&project, 1000);
    let many = json!({ "texts": vec!["tea"; MAX_REQUEST_TREES + 1] }).to_string();
    let huge = " ".repeat(MAX_REQUEST_BYTES + 1);
    for (route, body, status, cause) in [
        ("POST /parse", "a latte", 400, "expected value"),
        ("POST /parse", "{}", 400, "send {\"text\""),
        ("POST /parse", r#"{"txt": "tea"}"#, 400, "unknown field `txt`"),
        ("POST /parse", r#"{"text": "tea", "k_best": 0}"#, 400, "k_best must be"),
        ("POST /parse", &many, 413, "2048 trees"),
        ("POST /parse", &huge, 413, "1048576 bytes"),
        ("GET /parse", "", 405, "POST /parse"),
        ("GET /", "", 404, "POST /parse"),
    ] {
        let (found, answer) = response(server.send(route, body));
        assert!(found == status && answer["error"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(response(server.send("GET /health", "")), (200, json!({ "status": "ok" })));
    let again = format!("serve {MODEL} --listen={}", server.address);
    assert_refused(&project, &again, "cannot listen on");
}

#[test]
fn a_full_queue_answers_503_and_recovers() {
    let server = Server::start(&trained(), 1);
    let slow = json!({ "texts": vec!["tea ".repeat(MAX_WORDS); 2] }).to_string();
    wait_until(|| {
        let streams: Vec<_> = (0..4).map(|_| server.send("POST /parse", &slow)).collect();
        let statuses: Vec<u16> = streams.into_iter().map(|stream| response(stream).0).collect();
        assert!(statuses.contains(&200) && statuses.iter().all(|it| [200, 503].contains(it)));
        statuses.contains(&503)
    });
    assert_eq!(server.parse(json!({ "text": "tea" })).0, 200);
}

#[test]
fn on_a_signal_it_answers_the_open_request_and_exits() {
    let mut server = Server::start(&trained(), 1000);
    let body = r#"{"text": "a latte"}"#;
    // The server asks for the body once it has taken the request on.
    let mut stream = server.open("POST /parse", body.len(), "Expect: 100-continue\r\n");
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    server.job.process().signal(libc::SIGTERM);
    wait_until(|| TcpStream::connect(&server.address).is_err());
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(response(stream).1["root"]["text"], "a latte");
    server.job.exits(0);
}
