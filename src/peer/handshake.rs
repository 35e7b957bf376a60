//! Both ends of the handshake that `wire` describes, for executors and helper threads alike.
//!
//! The dialling end proves the secret first, so a stranger who connects to the port gets no proof.

use super::credentials::{Credentials, End};
use super::wire::{self, Hello, PREFACE_BYTES, PROOF_BYTES, Verdict};
use super::{Dialer, LinkError, Mismatch, Purpose};
use crate::runtime::{DetachedStream, RawSocket, Stream};
use rustix::net::sockopt;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const KEYING_LABEL: &[u8] = b"EXPORTER-ringmq-peer";
const MESSAGES_SILENCE_MILLIS: u32 = 5000;
const KEEP_ALIVE_PROBES: u32 = 4;

/// What proves and checks the messages of one link. It is empty if the set has no secret.
struct Proofs<'a>(Option<(&'a Credentials, [u8; 32])>);

impl<'a> Proofs<'a> {
    /// Starts TLS if there is a secret.
    async fn start(
        stream: &mut Stream<impl RawSocket>,
        credentials: Option<&'a Credentials>,
        end: End,
    ) -> io::Result<Self> {
        let Some(credentials) = credentials else { return Ok(Self(None)) };
        stream.start_tls(credentials.new_session(end)?).await?;
        let material = stream.keying_material(KEYING_LABEL).ok_or(ErrorKind::InvalidData)?;
        Ok(Self(Some((credentials, material))))
    }

    async fn send(
        &self,
        stream: &Stream<impl RawSocket>,
        from: End,
        body: &[u8],
    ) -> io::Result<()> {
        let proof = self.0.as_ref().map(|(secret, material)| secret.prove(from, material, body));
        let bytes = [&[body.len() as u8][..], body, &proof.unwrap_or_default()].concat();
        stream.write_all(&bytes).await
    }

    /// Returns the message's body, or `None` if its proof is wrong. It takes no byte beyond it.
    async fn receive(
        &self,
        stream: &Stream<impl RawSocket>,
        from: End,
    ) -> io::Result<Option<Vec<u8>>> {
        let mut length = [0];
        stream.read_exact(&mut length).await?;
        let mut body = vec![0; usize::from(length[0]) + PROOF_BYTES];
        stream.read_exact(&mut body).await?;
        let proof = body.split_off(length[0].into());
        let is_proven =
            self.0.as_ref().is_none_or(|(it, material)| it.is_proof(from, material, &body, &proof));
        Ok(is_proven.then_some(body))
    }
}

/// Has the kernel find out that the other machine has gone. Only Raft's links also fail when the
/// other end stops reading: on the others that is ordinary back-pressure.
pub(super) fn set_options(socket: &TcpStream, purpose: &Purpose) -> io::Result<()> {
    let is_messages = *purpose == Purpose::Messages;
    let (idle, interval) = if is_messages { (1, 1) } else { (10, 2) };
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(idle))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(interval))?;
    sockopt::set_tcp_keepcnt(socket, KEEP_ALIVE_PROBES)?;
    if is_messages {
        sockopt::set_tcp_user_timeout(socket, MESSAGES_SILENCE_MILLIS)?;
    }
    Ok(())
}

/// A link whose other end has proven itself, and waits to be admitted.
pub struct Incoming<'a> {
    pub purpose: Purpose,
    stream: DetachedStream,
    proofs: Proofs<'a>,
}

impl Incoming<'_> {
    pub async fn admit(mut self) -> io::Result<DetachedStream> {
        set_options(self.stream.socket(), &self.purpose)?;
        if self.purpose == Purpose::Messages {
            self.stream.exempt_from_trimming();
        }
        self.answer(Verdict::Admitted).await?;
        Ok(self.stream)
    }

    pub async fn refuse_as_busy(self) -> io::Result<()> {
        self.answer(Verdict::Busy).await
    }

    async fn answer(&self, verdict: Verdict) -> io::Result<()> {
        self.proofs.send(&self.stream, End::Accepting, &wire::encode(&verdict)).await
    }
}

impl Dialer {
    pub(super) fn preface(&self) -> [u8; PREFACE_BYTES] {
        wire::preface(self.credentials().is_some())
    }

    pub(super) fn check_network(&self, other_end: SocketAddr) -> Result<(), Mismatch> {
        let is_allowed =
            self.credentials().is_some() || other_end.ip().to_canonical().is_loopback();
        if is_allowed { Ok(()) } else { Err(Mismatch::NotLoopback) }
    }

    /// The dialling end's part, once it has sent its preface.
    pub(super) async fn introduce(
        &self,
        stream: &mut Stream<impl RawSocket>,
        purpose: Purpose,
    ) -> Result<(), LinkError> {
        let mut preface = [0; PREFACE_BYTES];
        let has_hung_up =
            |kind| matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
        match stream.read_exact(&mut preface).await {
            Err(error) if has_hung_up(error.kind()) => Err(Mismatch::NotPeerPort)?,
            read => read?,
        }
        match wire::check_preface(&preface, self.credentials().is_some()) {
            Err(Mismatch::Garbage | Mismatch::OtherProtocol(_)) => Err(Mismatch::NotPeerPort)?,
            checked => checked?,
        }
        let proofs = Proofs::start(stream, self.credentials(), End::Dialling).await?;
        let hello = Hello { set_id: self.set().status().set_id, purpose };
        proofs.send(stream, End::Dialling, &wire::encode(&hello)).await?;
        let verdict = proofs.receive(stream, End::Accepting).await?;
        match wire::decode(&verdict.ok_or(Mismatch::WrongSecret)?)? {
            Verdict::Admitted => Ok(()),
            Verdict::WrongSecret => Err(Mismatch::WrongSecret.into()),
            Verdict::OtherSet => Err(Mismatch::OtherSet.into()),
            Verdict::Busy => Err(LinkError::Busy),
        }
    }

    /// The accepting end's part, for a helper thread. The socket must be non-blocking, and the caller
    /// polls this whenever it is ready, and bounds the time. A mismatch is logged.
    pub async fn accept(
        &self,
        socket: TcpStream,
        from: SocketAddr,
    ) -> Result<Incoming<'_>, LinkError> {
        let checked = self.check_caller(Stream::cleartext(socket), from).await;
        checked.inspect_err(|error| self.log_refusal(from, error))
    }

    async fn check_caller(
        &self,
        mut stream: DetachedStream,
        from: SocketAddr,
    ) -> Result<Incoming<'_>, LinkError> {
        stream.socket().set_nodelay(true)?;
        let mut preface = [0; PREFACE_BYTES];
        stream.read_exact(&mut preface).await?;
        let answered = stream.write_all(&self.preface()).await;
        wire::check_preface(&preface, self.credentials().is_some())?;
        self.check_network(from)?;
        answered?;
        let proofs = Proofs::start(&mut stream, self.credentials(), End::Accepting).await?;
        let Some(hello) = proofs.receive(&stream, End::Dialling).await? else {
            let verdict = wire::encode(&Verdict::WrongSecret);
            // The mismatch is what to report, even if the other end has gone.
            let _ = Proofs(None).send(&stream, End::Accepting, &verdict).await;
            return Err(Mismatch::WrongSecret.into());
        };
        let Hello { set_id, purpose } = wire::decode(&hello)?;
        let (incoming, own_id) = (Incoming { purpose, stream, proofs }, self.set().status().set_id);
        if set_id != 0 && own_id != 0 && set_id != own_id {
            let _ = incoming.answer(Verdict::OtherSet).await;
            return Err(Mismatch::OtherSet.into());
        }
        Ok(incoming)
    }
}
