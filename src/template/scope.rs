//! What a template can see while one message is built.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::key_index::{KeyIndex, KeyIndexes};
use super::record_keys::RecordKeys;
use crate::support::message_id::MessageId;
use crate::value::{Context, Member, Value};

/// One message's id and time, and what is kept while it is built.
pub(crate) struct Stamp {
    /// The id that was drawn for it.
    id: Cell<MessageId>,
    /// What the subject's `message_id` gave, which consumers see in place of the drawn id.
    own_message_id: Cell<Option<MessageId>>,
    /// `@now`, in microseconds since 1970.
    pub now: i64,
    uuids_drawn: Cell<u64>,
    key_indexes: KeyIndexes,
}

impl Stamp {
    pub fn new(id: MessageId, now: i64) -> Stamp {
        Stamp {
            id: Cell::new(id),
            own_message_id: Cell::new(None),
            now,
            uuids_drawn: Cell::new(0),
            key_indexes: KeyIndexes::default(),
        }
    }

    /// Goes on to another message of the same record.
    pub fn restart(&self, id: MessageId) {
        self.id.set(id);
        self.own_message_id.set(None);
        self.uuids_drawn.set(0);
    }

    pub fn id(&self) -> MessageId {
        self.id.get()
    }

    pub fn own_message_id(&self) -> Option<MessageId> {
        self.own_message_id.get()
    }

    pub fn set_own_message_id(&self, id: MessageId) {
        self.own_message_id.set(Some(id));
    }

    /// `@message_id`.
    pub(super) fn message_id(&self) -> MessageId {
        self.own_message_id().unwrap_or(self.id())
    }

    /// The next `@uuid`. It comes from the drawn id, so a record that is read again gets the same
    /// ones.
    pub(super) fn next_uuid(&self) -> MessageId {
        let drawn = self.uuids_drawn.get();
        self.uuids_drawn.set(drawn + 1);
        self.id().nth(drawn)
    }
}

/// The record, or the item of a `$each`, that paths start from.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a, 's> {
    pub context: Context<'a>,
    pub(super) record_keys: &'a RecordKeys,
    pub stamp: &'s Stamp,
    pub(super) this: Value<'a>,
    /// `@rows`.
    pub(super) rows: &'a [Value<'a>],
    /// The item's position in its list, which is `@index`.
    pub(super) index: usize,
    /// The scope around the `$each`. The record has none.
    parent: Option<&'s Scope<'a, 's>>,
    /// This is set only inside a `$each`, whose items may all read the same cell.
    parsed_cells: Option<&'s ParsedCells<'a>>,
}

/// The lists and objects that cells hold, by the address and length of each cell's text.
pub(super) type ParsedCells<'a> = RefCell<HashMap<*const str, Value<'a>>>;

impl<'a, 's> Scope<'a, 's> {
    pub fn new(
        record: Value<'a>,
        context: Context<'a>,
        record_keys: &'a RecordKeys,
        stamp: &'s Stamp,
    ) -> Self {
        Scope {
            context,
            record_keys,
            stamp,
            this: record,
            rows: &[],
            index: 0,
            parent: None,
            parsed_cells: None,
        }
    }

    /// The scope of one item of a `$each`. Nested ones share the outermost `parsed_cells`.
    pub(super) fn for_item<'i>(
        &'i self,
        item: Value<'a>,
        index: usize,
        parsed_cells: &'i ParsedCells<'a>,
    ) -> Scope<'a, 'i> {
        Scope {
            this: item,
            index,
            parent: Some(self),
            parsed_cells: Some(self.parsed_cells.unwrap_or(parsed_cells)),
            ..*self
        }
    }

    /// The scope that is this many `$each`es further out.
    #[inline]
    pub(super) fn outer(&self, levels: usize) -> &Self {
        let mut scope = self;
        for _ in 0..levels {
            scope = scope.parent.unwrap_or(scope);
        }
        scope
    }

    pub(super) fn is_item(&self) -> bool {
        self.parent.is_some()
    }

    /// The index of an object's keys, once it has been searched often enough to have one.
    pub(super) fn key_index(&self, members: &[Member<'_>]) -> Option<Rc<KeyIndex>> {
        self.stamp.key_indexes.for_search(members, self.record_keys)
    }

    /// Like [`Value::unpacked`], but inside a `$each` it parses each cell only once.
    #[inline]
    pub(super) fn unpacked(&self, value: Value<'a>) -> Value<'a> {
        let arena = self.context.arena;
        if let Value::Cell(text) = value
            && let Some(parsed_cells) = self.parsed_cells
            && text.starts_with(['[', '{'])
        {
            let mut parsed_cells = parsed_cells.borrow_mut();
            return *parsed_cells
                .entry(text)
                .or_insert_with(|| value.unpacked(arena));
        }
        value.unpacked(arena)
    }
}
