//! A hub on the loopback interface, with one repository. It redirects as the real one does.

use ring::digest::{SHA256, digest};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

pub const REPOSITORY: &str = "owner/model";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// As in `GET /path`, followed by ` from N` for a range.
    pub requests: Vec<String>,
    pub token: Option<&'static str>,
    /// Closes each connection without an answer.
    pub is_down: bool,
    /// No byte of the weights from here on is sent.
    pub breaks_at: Option<usize>,
    /// The most bytes of the weights that one connection carries.
    pub breaks_after: Option<usize>,
    pub ignores_ranges: bool,
    pub corrupts: bool,
}

pub struct Server {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start(files: &[(&str, &str)]) -> Self {
        let files = files.iter().map(|&(name, contents)| (name.into(), contents.into())).collect();
        let state = Arc::new(Mutex::new(State { files, ..Default::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| state.lock().unwrap().serve(stream));
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn is_large(file: &str) -> bool {
    file.ends_with(".safetensors") || file.ends_with(".gguf")
}

pub fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl State {
    fn serve(&mut self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let [method, path, ..] = lines[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{lines:?}") };
        let header = |start| lines.iter().find_map(|line| line.strip_prefix(start));
        let start = header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap());
        let from = start.map(|start| format!(" from {start}")).unwrap_or_default();
        self.requests.push(format!("{method} {path}{from}"));
        if self.is_down {
            return;
        }
        let (head, length, body) = match header("authorization: Bearer ") {
            token if self.token.is_some() && token != self.token => {
                ("401 Unauthorized".into(), 0, Vec::new())
            }
            _ => self.answer(path, start.filter(|_| !self.ignores_ranges)),
        };
        let head = format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), if method == "GET" { &body } else { &[] }].concat()).unwrap();
    }

    /// The status with any headers, the length that is announced, and the bytes that are sent.
    fn answer(&self, path: &str, start: Option<usize>) -> (String, usize, Vec<u8>) {
        let whole = |head: &str, body: &str| (head.to_owned(), body.len(), body.into());
        if path == format!("/api/models/{REPOSITORY}/revision/main") {
            let siblings: Vec<_> = self.files.keys().map(|name| json!({"rfilename": name})).collect();
            return whole(
                "200 OK",
                &json!({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).to_string(),
            );
        }
        let resolved = path.strip_prefix(&format!("/{REPOSITORY}/resolve/{COMMIT}/"));
        let file = resolved.or(path.strip_prefix("/store/")).unwrap_or_default();
        let Some(contents) = self.files.get(&file.replace("%20", " ")) else {
            return whole("404 Not Found", "");
        };
        if resolved.is_some() {
            let (etag, redirect) =
                (sha256(contents), format!("302 Found\r\nlocation: /store/{file}\r\nx-linked-etag:"));
            return match is_large(file) {
                true => {
                    whole(&format!("{redirect} \"{etag}\"\r\nx-linked-size: {}", contents.len()), "Moved")
                }
                false => whole(&format!("{redirect} \"{}\"", &etag[..40]), "Moved"),
            };
        }
        let (status, start) = start.map_or(("200 OK", 0), |start| ("206 Partial Content", start));
        let mut body = contents[start..].to_vec();
        if is_large(file) {
            body[0] ^= u8::from(self.corrupts);
            body.truncate(self.breaks_at.map(|end| end - start).or(self.breaks_after).unwrap_or(usize::MAX));
        }
        (format!("{status}\r\netag: \"of-the-store\""), contents.len() - start, body)
    }
}
