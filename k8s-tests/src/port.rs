//! Loopback ports that stay ours while their server restarts.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A free TCP port. Holding the UDP port of the same number keeps other test runs from choosing it.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Below the range that the kernel gives to outgoing connections.
        let candidates = std::iter::repeat_with(|| rand::random_range(20_000..32_000)).take(1000);
        candidates.filter_map(Self::claim).next().expect("find a free loopback port")
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        let taken = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, number)).is_ok();
        (!taken).then_some(Self { number, _claim: claim })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }

    /// Listens on the port, for a server in this process.
    pub(crate) fn listen(&self) -> tokio::net::TcpListener {
        let _runtime = crate::RUNTIME.enter();
        let listener = TcpListener::bind(self.address()).expect("listen on a reserved port");
        listener.set_nonblocking(true).expect("make a listener non-blocking");
        tokio::net::TcpListener::from_std(listener).expect("register a listener")
    }
}
