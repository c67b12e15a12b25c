//! Stands in for a Service: one port that leads to whichever replicas are listening.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::RUNTIME;
use crate::port::Port;

pub struct Balancer {
    pub port: Port,
    backends: Arc<Mutex<Vec<String>>>,
    task: JoinHandle<()>,
}

impl Balancer {
    pub fn start() -> Self {
        let port = Port::reserve();
        let listener = port.listen();
        let backends = Arc::<Mutex<Vec<String>>>::default();
        let shared = Arc::clone(&backends);
        let task = RUNTIME.spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                let mut backends = shared.lock();
                let turn = backends.len().min(1);
                backends.rotate_left(turn);
                tokio::spawn(forward(caller, backends.clone()));
            }
        });
        Self { port, backends, task }
    }

    pub fn add(&self, backend: &Port) {
        self.backends.lock().push(backend.address());
    }
}

async fn forward(mut caller: TcpStream, backends: Vec<String>) -> std::io::Result<()> {
    for backend in backends {
        if let Ok(mut backend) = TcpStream::connect(backend).await {
            caller.set_nodelay(true)?;
            backend.set_nodelay(true)?;
            return tokio::io::copy_bidirectional(&mut caller, &mut backend).await.map(drop);
        }
    }
    Ok(())
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
