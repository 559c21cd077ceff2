//! A loopback web server that a test can make misbehave.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    /// With its query.
    pub path: String,
    headers: HashMap<String, String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

#[derive(Clone)]
pub enum Answer {
    /// A status, and header lines that each end in CRLF.
    Empty(u16, String),
    Body(Vec<u8>),
    /// Hangs up half-way through the file.
    Cut,
    /// Falls silent half-way through the file.
    Stall,
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self::Empty(status, String::new())
    }
}

type Gate = Box<dyn FnMut(&Request) -> Option<Answer> + Send>;

#[derive(Default)]
struct State {
    files: HashMap<String, Vec<u8>>,
    faults: HashMap<String, VecDeque<Answer>>,
    gate: Option<Gate>,
    log: Vec<Request>,
}

pub struct Server {
    pub host: String,
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let state: Arc<Mutex<State>> = Arc::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || answer(stream, &state));
            }
        });
        Self { url: format!("http://{host}"), host, state }
    }

    pub fn serve(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.state.lock().unwrap().files.insert(path.into(), content.into());
    }

    /// The next answers for `path`, after which it is served again.
    pub fn fail(&self, path: &str, answers: impl IntoIterator<Item = Answer>) {
        self.state.lock().unwrap().faults.insert(path.into(), answers.into_iter().collect());
    }

    /// Sees each request first, and may answer it.
    pub fn gate(&self, gate: impl FnMut(&Request) -> Option<Answer> + Send + 'static) {
        self.state.lock().unwrap().gate = Some(Box::new(gate));
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().log)
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers = lines.filter_map(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    });
    let request = Request { path, headers: headers.collect() };
    let (fault, file) = {
        let state = &mut *state.lock().unwrap();
        state.log.push(request.clone());
        let path = request.path.split('?').next()?;
        let gated = state.gate.as_mut().and_then(|gate| gate(&request));
        (gated.or_else(|| state.faults.get_mut(path)?.pop_front()), state.files.get(path).cloned())
    };
    let from = request.header("range").and_then(|range| range[6..].trim_end_matches('-').parse().ok());
    let (status, more, body) = match (&fault, file, from) {
        (Some(Answer::Empty(status, more)), ..) => (*status, more.clone(), Vec::new()),
        (Some(Answer::Body(body)), ..) => (200, String::new(), body.clone()),
        (_, None, _) => (404, String::new(), Vec::new()),
        (_, Some(file), None) => (200, String::new(), file),
        (_, Some(file), Some(from)) if from >= file.len() => (416, String::new(), Vec::new()),
        (_, Some(file), Some(from)) => {
            let range = format!("Content-Range: bytes {from}-{}/{}\r\n", file.len() - 1, file.len());
            (206, range, file[from..].to_vec())
        }
    };
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{more}\r\n",
        body.len()
    )
    .ok()?;
    let whole = !matches!(fault, Some(Answer::Cut | Answer::Stall));
    stream.write_all(&body[..if whole { body.len() } else { body.len() / 2 }]).ok()?;
    if matches!(fault, Some(Answer::Stall)) {
        let _ = stream.read(&mut [0]);
    }
    Some(())
}
