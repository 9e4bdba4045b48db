//! The memory that one thread reuses from one record to the next.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bumpalo::Bump;

use crate::limits;
use crate::model::dead_letter::FirstRun;
use crate::model::message::Route;

#[derive(Default)]
pub(super) struct Scratch {
    pub arena: Bump,
    /// The next body is likely to be about this long too.
    last_body_size: Cell<usize>,
    /// How the last dead record was read, which the next can usually share.
    pub last_first_run: RefCell<Option<Arc<FirstRun>>>,
    ahead: Option<Ahead>,
}

/// What differs while a piece of a file is encoded ahead of its turn, beside others.
struct Ahead {
    /// Threads that count references to one route slow each other, so each has copies.
    routes: RefCell<Vec<CopiedRoute>>,
    /// The memory that the parts of one record may take.
    allowance: usize,
    has_run_out: Cell<bool>,
}

struct CopiedRoute {
    original: Arc<Route>,
    copy: Arc<Route>,
}

impl Scratch {
    /// About how much memory a part takes beside its body.
    pub const PART_OVERHEAD: usize = 128;

    /// The parts of one record may take `allowance` bytes.
    pub fn ahead_of_turn(allowance: usize) -> Scratch {
        let ahead = Ahead {
            routes: RefCell::default(),
            allowance,
            has_run_out: Cell::new(false),
        };
        Scratch {
            ahead: Some(ahead),
            ..Scratch::default()
        }
    }

    #[inline]
    pub fn reset(&mut self) {
        self.arena.reset();
        // The memory that one huge record took would otherwise count against every later one.
        if self.arena.allocated_bytes() > limits::ARENA_BYTES / 8 {
            self.arena = Bump::new();
        }
    }

    /// A buffer with room for a body that is a little longer than the last.
    #[inline]
    pub fn new_body(&self) -> Vec<u8> {
        let last = self.last_body_size.get();
        Vec::with_capacity(last + last / 8 + 32)
    }

    #[inline]
    pub fn note_body(&self, body: &[u8]) {
        self.last_body_size.set(body.len().min(limits::MIB));
    }

    /// A builder's route, or one that equals it, for one more message.
    #[inline]
    pub fn share_route(&self, route: &Arc<Route>) -> Arc<Route> {
        let Some(ahead) = &self.ahead else {
            return Arc::clone(route);
        };
        let mut routes = ahead.routes.borrow_mut();
        let is_its_copy = |copied: &&CopiedRoute| Arc::ptr_eq(&copied.original, route);
        if let Some(copied) = routes.iter().find(is_its_copy) {
            return Arc::clone(&copied.copy);
        }
        let copy = Arc::new(Route::clone(route));
        routes.push(CopiedRoute {
            original: Arc::clone(route),
            copy: Arc::clone(&copy),
        });
        copy
    }

    /// Whether one record may go on after so many parts of so many bytes. If it may not, its parts
    /// are incomplete, and [`has_run_out`](Scratch::has_run_out) says so from then on.
    pub fn allows(&self, parts: usize, bytes: usize) -> bool {
        let Some(ahead) = &self.ahead else {
            return true;
        };
        if bytes + parts * Scratch::PART_OVERHEAD > ahead.allowance {
            ahead.has_run_out.set(true);
        }
        !ahead.has_run_out.get()
    }

    pub fn has_run_out(&self) -> bool {
        let ahead = self.ahead.as_ref();
        ahead.is_some_and(|ahead| ahead.has_run_out.get())
    }
}
