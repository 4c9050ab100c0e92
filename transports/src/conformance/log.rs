//! The tests' one handler, which notes what it sees, and checks that nothing ends twice.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::{self, Receiver};

use crate::transport::Transport;
use crate::{
    Buffer, Completion, ConnectRequest, Context, Endpoint, Event, EventKind, Handler, HeapBuffer,
    Message, Posted, Request, Stored, Verdict,
};

/// An active message as the handler saw it.
#[derive(Debug)]
pub struct Received {
    pub id: u16,
    pub endpoint: Endpoint,
    pub user_data: u64,
    pub header: Vec<u8>,
    pub len: usize,
    /// Empty unless it was lent.
    pub data: Vec<u8>,
    /// The message, if its data was not lent or the log keeps everything.
    pub kept: Option<Stored>,
}

/// Sees a message before the log does, and gives it back if the log should see it too.
type Hook<T> = Box<dyn for<'m> FnMut(&mut Context<T>, Message<'m>) -> Option<Message<'m>> + Send>;

pub struct Log<T: Transport> {
    pub messages: VecDeque<Received>,
    pub completions: VecDeque<Completion>,
    /// The requests of `completions`.
    ended: HashSet<Request>,
    /// Endpoints that have connected, until a test takes them.
    pub connected: VecDeque<Endpoint>,
    /// How endpoints have ended, until a test takes that.
    pub ends: HashMap<Endpoint, EventKind>,
    /// If `lists_events`, each with the number of messages that came before it.
    pub events: Vec<(Event, usize)>,
    pub lists_events: bool,
    /// If `lists_events`.
    pub requests: Vec<ConnectRequest>,
    pub messages_seen: usize,
    pub holds: bool,
    pub keeps: bool,
    pub hook: Option<Hook<T>>,
}

/// The private data for which a listener's handler says no.
pub const REJECTED_DATA: &[u8] = b"unwelcome";

impl<T: Transport> Default for Log<T> {
    fn default() -> Self {
        Self {
            messages: VecDeque::new(),
            completions: VecDeque::new(),
            ended: HashSet::new(),
            connected: VecDeque::new(),
            ends: HashMap::new(),
            events: Vec::new(),
            lists_events: false,
            requests: Vec::new(),
            messages_seen: 0,
            holds: false,
            keeps: false,
            hook: None,
        }
    }
}

impl<T: Transport> Log<T> {
    pub fn take_completion(&mut self, request: Request) -> Option<Completion> {
        self.ended.take(&request)?;
        let place = self.completions.iter().position(|it| it.request == Some(request))?;
        self.completions.remove(place)
    }

    /// Makes the handler fetch each message, and returns where the fetches go.
    pub fn fetch_in_handler(&mut self) -> Receiver<Posted> {
        let (sender, fetches) = mpsc::channel();
        self.hook = Some(Box::new(move |cx, message| {
            let room = Buffer::zeroed(message.data_len());
            let kept = cx.keep(message).unwrap();
            sender.send(cx.fetch(kept, room).unwrap()).unwrap();
            None
        }));
        fetches
    }
}

impl<T: Transport> Handler<T> for Log<T> {
    #[inline(never)]
    fn on_message(&mut self, cx: &mut Context<T>, message: Message<'_>) {
        assert!(!self.ends.contains_key(&message.endpoint()), "a message came after the end");
        let message = match &mut self.hook {
            Some(hook) => hook(cx, message),
            None => Some(message),
        };
        let Some(message) = message else { return };
        let data = message.data().unwrap_or_default();
        assert!(data.is_empty() || data.as_ptr().addr() % 8 == 0, "lent data is aligned");
        self.messages_seen += 1;
        self.messages.push_back(Received {
            id: message.id(),
            endpoint: message.endpoint(),
            user_data: message.user_data(),
            header: message.header().to_vec(),
            len: message.data_len(),
            data: data.to_vec(),
            kept: (self.keeps || message.data().is_none()).then(|| cx.keep(message).unwrap()),
        });
    }

    #[inline(never)]
    fn on_completion(&mut self, _cx: &mut Context<T>, completion: Completion) {
        assert!(self.ended.insert(completion.request.unwrap()), "it ended twice: {completion:?}");
        self.completions.push_back(completion);
    }

    fn on_event(&mut self, cx: &mut Context<T>, event: Event) {
        assert!(cx.endpoint_info(event.endpoint).is_ok(), "{event:?} came after the release");
        assert!(!self.ends.contains_key(&event.endpoint), "{event:?} came after the end");
        match event.kind {
            EventKind::Connected => self.connected.push_back(event.endpoint),
            EventKind::Closed | EventKind::Failed(_) => {
                _ = self.ends.insert(event.endpoint, event.kind)
            }
            _ => {}
        }
        if self.lists_events {
            self.events.push((event, self.messages_seen));
        }
    }

    fn on_request(&mut self, _cx: &mut Context<T>, request: &ConnectRequest) -> Verdict {
        if self.lists_events {
            self.requests.push(*request);
        }
        if *request.private_data == *REJECTED_DATA { Verdict::Reject } else { Verdict::Accept }
    }

    fn holds(&self) -> bool {
        self.holds
    }
}
