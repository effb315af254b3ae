//! Asks the server to cancel a statement.
//!
//! The driver hangs up as soon as it has sent the request, which makes PgBouncer 1.18 exit. So this waits for the
//! server to hang up first, as `psql` does.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base::Result;
use futures::TryFutureExt;
use futures::future::MapOk;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_postgres::CancelToken;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::Host;

pub async fn send(token: CancelToken, host: Host, mut tls: MakeRustlsConnect) -> Result<()> {
    let socket = TcpStream::connect((host.name.as_str(), host.port)).await?;
    let tls = MakeTlsConnect::<Lingering<TcpStream>>::make_tls_connect(&mut tls, &host.name)?;
    Ok(token.cancel_query_raw(Lingering(socket), Lingering(tls)).await?)
}

/// Wraps a stream so that its shutdown waits for the other side's, or a TLS connector so that it makes such streams.
struct Lingering<T>(T);

impl<S, T: TlsConnect<S>> TlsConnect<S> for Lingering<T> {
    type Stream = Lingering<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Self::Stream>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(Lingering as fn(_) -> _)
    }
}

impl<S: TlsStream + Unpin> TlsStream for Lingering<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lingering<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    /// The server sends no answer, so a read ends only when it has hung up.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_read(context, &mut ReadBuf::new(&mut [0]))).ok();
        Poll::Ready(Ok(()))
    }
}
