//! What one end asked and the other answered, against which every event is checked.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use flintwire_protocol::connection::{InboundId, Request, RequestError, RequestId, Response};

/// The messages of one end, in the order sent.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) entries: Vec<Entry>,
    /// How many the other end has been handed.
    pub(crate) arrived: usize,
    /// Those that the other end has yet to answer.
    pub(crate) pending: BTreeMap<InboundId, Pending>,
    pub(crate) outstanding: BTreeMap<RequestId, usize>,
    /// Whether bytes were forged. Content then proves nothing, but the order of events still holds.
    pub(crate) forged: bool,
}

#[derive(Default)]
pub(crate) struct Entry {
    /// `None` for a one-way message.
    pub(crate) request: Option<Request>,
    /// The body of a one-way message, or the data of an upload.
    pub(crate) data: Bytes,
    pub(crate) in_pieces: bool,
    pub(crate) cancelled: bool,
    pub(crate) deadline: Option<Instant>,
    /// What the other end answered: the outcome and the content.
    pub(crate) answer: Option<Result<(Response, Bytes), String>>,
    pub(crate) download: Option<Progress>,
}

pub(crate) struct Pending {
    pub(crate) index: usize,
    pub(crate) request: Request,
    pub(crate) upload: Option<Progress>,
}

pub(crate) struct Progress {
    len: usize,
    received: usize,
}

impl Ledger {
    pub(crate) fn one_way(&mut self, body: Bytes) {
        self.arrive(None);
        assert!(self.forged || self.entries[self.arrived - 1].data == body);
    }

    pub(crate) fn request(&mut self, id: InboundId, request: Request) {
        let pending = Pending {
            index: self.arrived,
            upload: match request {
                Request::Upload { len, .. } => Some(Progress::new(len)),
                _ => None,
            },
            request,
        };
        self.arrive(Some(&pending.request));
        assert!(
            self.pending.insert(id, pending).is_none(),
            "{id:?} is reused"
        );
    }

    /// Data that was decoded before its upload was answered may still be delivered after.
    pub(crate) fn upload_data(&mut self, id: InboundId, data: &[u8]) {
        if let Some(Pending { index, upload, .. }) = self.pending.get_mut(&id) {
            let at = upload.as_mut().expect("an upload").advance(data);
            assert!(self.forged || self.entries[*index].data[at..].starts_with(data));
        }
    }

    pub(crate) fn upload_end(&mut self, id: InboundId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.upload.take().expect("an upload").finish();
        }
    }

    pub(crate) fn download_start(&mut self, id: RequestId, len: u64) {
        let entry = &mut self.entries[self.outstanding[&id]];
        assert!(entry.in_pieces && entry.download.replace(Progress::new(len)).is_none());
        assert!(self.forged || entry.content().len() as u64 == len);
    }

    pub(crate) fn download_data(&mut self, id: RequestId, data: &[u8]) {
        let entry = &mut self.entries[self.outstanding[&id]];
        let at = entry.download.as_mut().expect("a start").advance(data);
        assert!(self.forged || entry.content()[at..].starts_with(data));
    }

    pub(crate) fn complete(
        &mut self,
        id: RequestId,
        outcome: Result<Response, RequestError>,
        now: Instant,
    ) {
        let index = self.outstanding.remove(&id).expect("only one outcome");
        let entry = &mut self.entries[index];
        if outcome.is_ok() && entry.in_pieces {
            entry.download.take().expect("a start").finish();
        }
        match (outcome, &entry.answer) {
            (Err(RequestError::Cancelled), _) => assert!(entry.cancelled),
            (Err(RequestError::TimedOut), _) => assert!(entry.deadline.is_some_and(|at| at <= now)),
            (Err(RequestError::Closed(_)), _) => {}
            _ if self.forged => {}
            (Ok(response), Some(Ok((expected, _)))) => assert_eq!(&response, expected),
            (Err(RequestError::Remote(error)), Some(Err(text))) => assert_eq!(error.text(), text),
            (outcome, answer) => panic!("{id:?} ended as {outcome:?}, but was answered {answer:?}"),
        }
    }

    /// Messages arrive once each, unchanged and in order.
    fn arrive(&mut self, request: Option<&Request>) {
        if !self.forged {
            assert_eq!(self.entries[self.arrived].request.as_ref(), request);
        }
        self.arrived += 1;
    }
}

impl Entry {
    fn content(&self) -> &[u8] {
        match &self.answer {
            Some(Ok((_, content))) => content,
            _ => panic!("data for a request that was not granted"),
        }
    }
}

impl Progress {
    fn new(len: u64) -> Self {
        let len = len as usize;
        Self { len, received: 0 }
    }

    /// Gives the offset of `piece`.
    fn advance(&mut self, piece: &[u8]) -> usize {
        assert!(!piece.is_empty() && piece.len() <= self.len - self.received);
        self.received += piece.len();
        self.received - piece.len()
    }

    fn finish(self) {
        assert_eq!(self.received, self.len, "data ended early");
    }
}
