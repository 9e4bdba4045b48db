//! The library's monitor, with a Prometheus recorder.

use std::net::SocketAddr;
use std::time::Duration;

use avropub::server::{Monitor, Options};
use avropub::{Publisher, relay};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::cli::exit::Failure;
use crate::cli::logging::say;

const HISTOGRAM_BUCKET_SECONDS: [f64; 13] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Installs the process's metrics recorder, and looks after it until the process ends.
pub fn options_with_metrics() -> Result<Options, Failure> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&HISTOGRAM_BUCKET_SECONDS)
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(|cause| Failure::Other(format!("cannot record metrics: {cause}")))?;
    // A histogram keeps every sample until upkeep puts it in a bucket, and nobody may be scraping.
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep.run_upkeep();
        }
    });
    Ok(Options::default().metrics(move || handle.render()))
}

/// A port that is still to be opened. Metrics are being recorded for it already.
pub struct Planned {
    address: SocketAddr,
    options: Options,
}

pub struct Serving {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Planned {
    pub fn at(address: SocketAddr) -> Result<Planned, Failure> {
        Ok(Planned {
            address,
            options: options_with_metrics()?,
        })
    }

    pub fn with_relay(mut self, monitor: relay::Monitor) -> Planned {
        self.options = self.options.relay(monitor);
        self
    }

    pub async fn serve(
        self,
        publisher: &Publisher,
        ready: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Result<Serving, Failure> {
        let options = self.options.ready_when(ready);
        let monitor = Monitor::open(publisher, self.address, options).await?;
        say(format_args!("listening on http://{}", monitor.address()));
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(monitor.run(async {
            let _ = stopped.await;
        }));
        Ok(Serving { stop, task })
    }
}

impl Serving {
    pub async fn stop(self) {
        drop(self.stop);
        // A panic of the task has been reported already.
        let _ = self.task.await;
    }
}
