//! `delay HOST PORT MILLISECONDS`: an SSH proxy command that adds that round-trip time, for kernels with no netem.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

fn carry(mut from: impl Read + Send + 'static, mut to: impl Write, delay: Duration) -> io::Result<()> {
    let (sender, on_the_way) = channel();
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    on_the_way.into_iter().try_for_each(|(arrival, bytes)| {
        sleep(arrival.saturating_duration_since(Instant::now()));
        to.write_all(&bytes).and_then(|()| to.flush())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, host, port, milliseconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: delay HOST PORT MILLISECONDS".into());
    };
    let round_trip = Duration::from_millis(milliseconds.parse()?);
    // TCP's own handshake.
    sleep(round_trip);
    let server = TcpStream::connect((host.as_str(), port.parse()?))?;
    server.set_nodelay(true)?;
    let answers = server.try_clone()?;
    spawn(move || carry(answers, io::stdout(), round_trip / 2));
    Ok(carry(io::stdin(), server, round_trip / 2)?)
}
