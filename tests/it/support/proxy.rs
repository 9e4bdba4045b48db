//! A TCP proxy on loopback that stands between avropub and a broker, and fails on request.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Pass,
    /// Like `Pass`; changing to it shows that so many bytes have gone by.
    Counted,
    /// Hangs up on every connection, old and new.
    Down,
    /// Keeps connections open, and passes nothing on.
    Silent,
    /// Holds AMQP acks back, and sends them as one multiple-ack every 30 ms.
    MergeAcks,
    /// Passes 40 KB a second to the broker.
    Slow,
}

#[derive(Default)]
struct Shared {
    mode: Mutex<Mode>,
    /// Changes to this mode once so many bytes have gone to the broker.
    trigger: Mutex<Option<(usize, Mode)>>,
    sockets: Mutex<Vec<TcpStream>>,
    bytes: AtomicUsize,
    connections: AtomicUsize,
}

impl Shared {
    fn mode(&self) -> Mode {
        *self.mode.lock().unwrap()
    }

    fn set(&self, mode: Mode) {
        *self.mode.lock().unwrap() = mode;
        if mode == Mode::Down {
            self.sockets
                .lock()
                .unwrap()
                .drain(..)
                .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        }
    }
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(broker: u16) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::default(),
        };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| drop(serve(client, broker, &shared)))
        });
        proxy
    }

    /// In front of no broker at all.
    pub fn down() -> Proxy {
        let proxy = Proxy::to(0);
        proxy.set(Mode::Down);
        proxy
    }

    pub fn set(&self, mode: Mode) {
        self.shared.set(mode);
    }

    /// Changes mode after so many more bytes have gone to the broker.
    pub fn set_after(&self, bytes: usize, mode: Mode) {
        *self.shared.trigger.lock().unwrap() = Some((self.shared.bytes.load(SeqCst) + bytes, mode));
    }

    pub fn wait_for(&self, mode: Mode) {
        super::wait_until("the proxy changes mode", || self.shared.mode() == mode);
    }

    /// How many clients have connected.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Mode::Down);
    }
}

fn serve(client: TcpStream, broker: u16, shared: &Arc<Shared>) -> io::Result<()> {
    shared.connections.fetch_add(1, SeqCst);
    if shared.mode() == Mode::Down {
        return Ok(());
    }
    let server = TcpStream::connect(("127.0.0.1", broker))?;
    shared
        .sockets
        .lock()
        .unwrap()
        .extend([client.try_clone()?, server.try_clone()?]);
    for (from, to, is_outbound) in [
        (client.try_clone()?, server.try_clone()?, true),
        (server, client, false),
    ] {
        let shared = Arc::clone(shared);
        to.set_nodelay(true)?;
        thread::spawn(move || {
            let _ = if !is_outbound && shared.mode() == Mode::MergeAcks {
                merge_acks(&from, &to)
            } else {
                relay(&from, &to, &shared, is_outbound)
            };
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}

fn relay(
    mut from: &TcpStream,
    mut to: &TcpStream,
    shared: &Shared,
    is_outbound: bool,
) -> io::Result<()> {
    let (mut chunk, mut has_gap) = (vec![0; 16 * 1024], false);
    loop {
        let count = from.read(&mut chunk)?;
        if count == 0 {
            return Ok(());
        }
        // Once bytes are missing, this connection stays silent.
        has_gap |= shared.mode() == Mode::Silent;
        if !has_gap {
            to.write_all(&chunk[..count])?;
        }
        if is_outbound && shared.mode() == Mode::Slow {
            thread::sleep(Duration::from_secs_f64(count as f64 / 40_000.0));
        }
        let total = shared
            .bytes
            .fetch_add(if is_outbound { count } else { 0 }, SeqCst);
        let due = shared
            .trigger
            .lock()
            .unwrap()
            .take_if(|(bytes, _)| total >= *bytes);
        due.into_iter().for_each(|(_, mode)| shared.set(mode));
    }
}

fn merge_acks(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    const ACK: [u8; 4] = [0, 60, 0, 80];
    from.set_read_timeout(Some(Duration::from_millis(5)))?;
    let (mut unread, mut chunk, mut sent_at) = (Vec::new(), vec![0; 64 * 1024], Instant::now());
    // Every tag up to `acked` is acknowledged, and so are those in `beyond`.
    let (mut acked, mut beyond, mut passed_on) = (0, BTreeSet::new(), 0);
    loop {
        match from.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Ok(count) => unread.extend(&chunk[..count]),
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut
                ) => {}
            Err(cause) => return Err(cause),
        }
        while let Some(length) = unread
            .get(3..7)
            .map(|size| 8 + u32::from_be_bytes(size.try_into().unwrap()) as usize)
            .filter(|length| *length <= unread.len())
        {
            let frame: Vec<u8> = unread.drain(..length).collect();
            match frame[7..]
                .strip_prefix(&ACK)
                .filter(|_| frame[0] == 1)
                .map(|rest| (u64::from_be_bytes(rest[..8].try_into().unwrap()), rest[8]))
            {
                None => to.write_all(&frame)?,
                Some((tag, 0)) => drop(beyond.insert(tag)),
                Some((tag, _)) => acked = tag,
            }
            while beyond.remove(&(acked + 1)) {
                acked += 1;
            }
        }
        if acked > passed_on && sent_at.elapsed() >= Duration::from_millis(30) {
            to.write_all(
                &[
                    &[1, 0, 1, 0, 0, 0, 13][..],
                    &ACK,
                    &acked.to_be_bytes(),
                    &[1, 0xce],
                ]
                .concat(),
            )?;
            (passed_on, sent_at) = (acked, Instant::now());
        }
    }
}
