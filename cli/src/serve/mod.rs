//! `espalier serve`. HTTP runs on the main thread, and the model on one of its own.

mod queue;
mod routes;

use std::future::IntoFuture;
use std::net::TcpListener;
use std::num::NonZeroU32;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, bail};
use axum::serve::ListenerExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::failure::usage;
use crate::options::ModelOptions;
use queue::Queue;

/// How long open requests may take after a signal to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelOptions,
    /// Port 0 takes a free port
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS:PORT")]
    listen: String,
    /// How many texts may wait; past that, requests get 503
    #[arg(long, default_value = "8192", value_name = "N")]
    queue: NonZeroU32,
}

pub fn run(args: &Args) -> Result<()> {
    let team = args.model.load()?;
    let listener = TcpListener::bind(&args.listen).map_err(|error| {
        usage!("cannot listen on {}: {error}; give another ADDRESS:PORT with --listen", args.listen)
    })?;
    let (queue, jobs) = queue::bounded(args.queue);
    let (finish, finished) = oneshot::channel();
    thread::spawn(move || {
        jobs.work(&team);
        finish.send(())
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        tokio::select! {
            served = serve(listener, queue) => Ok(served?),
            // Better no server than one that looks healthy and answers nothing.
            Err(_) = finished => bail!("the model has failed"),
        }
    })
}

async fn serve(listener: TcpListener, queue: Queue) -> io::Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?
        .tap_io(|stream| drop(stream.set_nodelay(true)));
    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes::router(queue))
        .with_graceful_shutdown(async { drop(stopped.await) });
    let server = tokio::spawn(server.into_future());
    if !address.ip().is_loopback() {
        eprintln!(
            "warning: other machines can reach {address}, and the server has no authentication"
        );
    }
    eprintln!("Listening on http://{address}");

    signalled().await;
    drop(stop);
    tokio::select! {
        _ = tokio::time::timeout(SHUTDOWN_GRACE, server) => {}
        () = signalled() => {}
    }
    Ok(())
}
