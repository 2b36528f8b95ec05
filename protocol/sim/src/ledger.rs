//! What one end asked and the other answered, against which every event is checked.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use flintwire_protocol::connection::{InboundId, Request, RequestError, RequestId, Response};

/// The messages of one end, in the order sent.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) entries: Vec<Entry>,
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
    /// The earliest deadline that it has had, which may have fired unpolled.
    pub(crate) deadline: Option<Instant>,
    pub(crate) current_deadline: Option<Instant>,
    /// Whether it ended while it waited in line, and so must never arrive.
    pub(crate) is_withdrawn: bool,
    pub(crate) has_arrived: bool,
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
        let index = self.arrive(None);
        assert!(self.forged || self.entries[index].data == body);
    }

    pub(crate) fn request(&mut self, id: InboundId, request: Request) {
        let pending = Pending {
            index: self.arrive(Some(&request)),
            upload: match request {
                Request::Upload { len, .. } => Some(Progress::new(len)),
                _ => None,
            },
            request,
        };
        assert!(
            self.pending.insert(id, pending).is_none(),
            "{id:?} is reused"
        );
    }

    /// The calls that wait in line, given that the session counts `count` of them.
    pub(crate) fn waiting(&mut self, count: usize) -> impl Iterator<Item = &mut Entry> {
        let entries = self.entries.iter_mut().rev();
        entries.filter(|entry| !entry.is_withdrawn).take(count)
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
            (Ok(Response::Sent), _) => assert!(entry.request.is_none() && !entry.is_withdrawn),
            _ if self.forged => {}
            (Ok(response), Some(Ok((expected, _)))) => assert_eq!(&response, expected),
            (Err(RequestError::Remote(error)), Some(Err(text))) => assert_eq!(error.text(), text),
            (outcome, answer) => panic!("{id:?} ended as {outcome:?}, but was answered {answer:?}"),
        }
    }

    /// Messages arrive once each and unchanged. Chunk and stream requests keep their order among
    /// themselves, and so do all others. Gives the index, which for a forgery may be out of range.
    fn arrive(&mut self, request: Option<&Request>) -> usize {
        let is_lookup = |request| matches!(request, Some(&Request::Chunk(_) | &Request::Stream(_)));
        let next = self.entries.iter().position(|entry| {
            entry.is_under_way() && is_lookup(entry.request.as_ref()) == is_lookup(request)
        });
        let Some(index) = next else {
            assert!(self.forged, "{request:?} was never sent");
            return i32::MAX as usize;
        };
        assert!(self.forged || self.entries[index].request.as_ref() == request);
        self.entries[index].has_arrived = true;
        index
    }
}

impl Entry {
    pub(crate) fn is_under_way(&self) -> bool {
        !self.has_arrived && !self.is_withdrawn
    }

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
