//! Stands in for a Service or a load balancer: one port that leads to whichever backends are listening.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::RUNTIME;
use crate::port::Port;

pub struct Balancer {
    pub port: Port,
    backends: Arc<Mutex<Vec<String>>>,
    forgotten: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Balancer {
    pub fn start() -> Self {
        let port = Port::reserve();
        let listener = port.listen();
        let backends = Arc::<Mutex<Vec<String>>>::default();
        let shared = Arc::clone(&backends);
        let forgotten = watch::Sender::new(());
        let forgetting = forgotten.clone();
        let task = RUNTIME.spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                let mut backends = shared.lock();
                let turn = backends.len().min(1);
                backends.rotate_left(turn);
                tokio::spawn(forward(caller, backends.clone(), forgetting.subscribe()));
            }
        });
        Self { port, backends, forgotten, task }
    }

    pub fn add(&self, address: &str) {
        self.backends.lock().push(address.to_owned());
    }

    /// The open connections carry nothing more, and are never closed, as when a NAT drops them. New ones work.
    pub fn forget_connections(&self) {
        self.forgotten.send_replace(());
    }
}

async fn forward(
    mut caller: TcpStream,
    backends: Vec<String>,
    mut forgotten: watch::Receiver<()>,
) -> std::io::Result<()> {
    for backend in backends {
        if let Ok(mut backend) = TcpStream::connect(backend).await {
            caller.set_nodelay(true)?;
            backend.set_nodelay(true)?;
            tokio::select! {
                biased;
                Ok(()) = forgotten.changed() => std::future::pending().await,
                copied = tokio::io::copy_bidirectional(&mut caller, &mut backend) => return copied.map(drop),
            }
        }
    }
    Ok(())
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
