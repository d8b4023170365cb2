//! A stand-in for an OpenAI-compatible server on the loopback interface.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// The requests before it, and those among them with the same body.
    pub number: usize,
    pub attempt: usize,
    pub connection: usize,
    pub at: Instant,
}

impl Request {
    pub fn user(&self) -> &str {
        self.body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap()
    }
}

/// All the bytes of a response. None at all closes the connection.
pub type Response = String;

pub fn status(code: u16, headers: &str, body: impl ToString) -> Response {
    let body = body.to_string();
    format!("HTTP/1.1 {code} Status\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

pub fn choice(message: Value, finish: &str) -> Response {
    status(200, "", json!({ "choices": [{ "message": message, "finish_reason": finish }] }))
}

pub fn says(text: &str) -> Response {
    choice(json!({ "content": text }), "stop")
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(rule: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, rule) = (server.requests.clone(), Arc::new(rule));
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                let (requests, rule) = (requests.clone(), rule.clone());
                std::thread::spawn(move || serve(&stream, connection, &requests, &*rule));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(
    mut stream: &TcpStream,
    connection: usize,
    requests: &Mutex<Vec<Request>>,
    rule: &dyn Fn(&Request) -> Response,
) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head.first()?.split(' ').nth(1)?.into();
        let headers = head.iter().flat_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, String> = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
        let mut bytes = vec![0; headers.get("content-length")?.parse().ok()?];
        reader.read_exact(&mut bytes).ok()?;
        let body: Value = serde_json::from_slice(&bytes).ok()?;
        let mut earlier = requests.lock().unwrap();
        let attempt = earlier.iter().filter(|request| request.body == body).count();
        let request = Request { path, headers, body, number: earlier.len(), attempt, connection, at: Instant::now() };
        earlier.push(request.clone());
        drop(earlier);
        let response = Some(rule(&request)).filter(|response| !response.is_empty())?;
        stream.write_all(response.as_bytes()).ok()?;
    }
}
