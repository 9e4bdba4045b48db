//! A source of typed records that is read on a thread of its own.
//!
//! The thread lets a library's reader borrow from its owner, keeps a panic of that library from
//! the run, and hands over the rows that it has while it waits for more bytes.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Flow, RowWriter, Rows};
use crate::error::{Result, error};
use crate::limits;

/// The thread waits once this many bytes of rows have not been taken.
const CHUNK: usize = 64 * 1024;
/// How long rows wait for a chunk to fill.
const LINGER: Duration = Duration::from_millis(20);
/// Libraries read nested values by recursion.
const STACK_BYTES: usize = 32 * limits::MIB;

/// The reading end.
pub(in crate::input) struct Background {
    outlet: Arc<Outlet>,
    is_sheet: bool,
}

/// Where the thread puts what it reads.
#[derive(Default)]
pub(in crate::input) struct Outlet {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    columns: Option<Vec<String>>,
    rows: RowWriter,
    /// What the thread returned.
    end: Option<Result<Flow>>,
    /// The reading end has accepted the columns, and asked for rows.
    are_rows_wanted: bool,
    /// The reading end has been dropped.
    is_abandoned: bool,
}

impl Background {
    /// `read` sets the columns and then writes the rows.
    pub fn start(
        read: impl FnOnce(&Outlet) -> Result<Flow> + Send + 'static,
    ) -> Result<Background> {
        let outlet = Arc::new(Outlet::default());
        let threads_outlet = Arc::clone(&outlet);
        let work = move || {
            let end = catch_unwind(AssertUnwindSafe(|| read(&threads_outlet)))
                .unwrap_or_else(|_| Err(error!(Input, "it is damaged, and its reader failed")));
            threads_outlet.lock().end = Some(end);
            threads_outlet.changed.notify_all();
        };
        std::thread::Builder::new()
            .name("avropub-input".to_owned())
            .stack_size(STACK_BYTES)
            .spawn(work)
            .map_err(|cause| error!(Input, "cannot start a thread: {cause}").caused_by(cause))?;
        Ok(Background {
            outlet,
            is_sheet: false,
        })
    }

    pub fn of_sheet(mut self) -> Background {
        self.is_sheet = true;
        self
    }
}

impl Rows for Background {
    fn columns(&mut self) -> Result<Vec<String>> {
        let outlet = &self.outlet;
        let mut state = outlet.wait_while(|state| state.columns.is_none() && state.end.is_none());
        match (state.columns.take(), &state.end) {
            (Some(columns), _) => Ok(columns),
            (None, Some(Err(cause))) => Err(cause.clone()),
            (None, _) => Ok(Vec::new()),
        }
    }

    fn read(&mut self, out: &mut RowWriter) -> Result<Flow> {
        let outlet = &self.outlet;
        let is_filling = |state: &mut State| state.rows.size() < CHUNK && state.end.is_none();
        let mut state = outlet.lock();
        if !state.are_rows_wanted {
            state.are_rows_wanted = true;
            outlet.changed.notify_all();
        }
        let (mut state, _) = outlet
            .changed
            .wait_timeout_while(state, LINGER, is_filling)
            .unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(&mut state.rows, out);
        outlet.changed.notify_all();
        state.end.clone().unwrap_or(Ok(Flow::More))
    }

    fn is_sheet(&self) -> bool {
        self.is_sheet
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.outlet.lock().is_abandoned = true;
        self.outlet.changed.notify_all();
    }
}

impl Outlet {
    pub fn set_columns(&self, columns: Vec<String>) {
        self.lock().columns = Some(columns);
        self.changed.notify_all();
    }

    /// Waits until the columns have been accepted. Returns false if they have been refused.
    #[must_use]
    pub fn wait_until_wanted(&self) -> bool {
        let state = self.wait_while(|state| !state.are_rows_wanted && !state.is_abandoned);
        !state.is_abandoned
    }

    pub fn is_abandoned(&self) -> bool {
        self.lock().is_abandoned
    }

    /// Waits for room, and ends the row that `write` writes. Returns false if no more are wanted.
    #[must_use]
    pub fn write_row(&self, write: impl FnOnce(&mut RowWriter)) -> bool {
        let Ok(is_wanted) = self.try_write_row(|out| {
            write(out);
            Ok::<(), Infallible>(())
        });
        is_wanted
    }

    /// The same for a row that may fail halfway. That row is never read, and must be the last.
    pub fn try_write_row<E>(
        &self,
        write: impl FnOnce(&mut RowWriter) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut state = self.wait_while(|state| state.rows.size() >= CHUNK && !state.is_abandoned);
        if state.is_abandoned {
            return Ok(false);
        }
        write(&mut state.rows)?;
        state.rows.end_row();
        if state.rows.size() >= CHUNK {
            self.changed.notify_all();
        }
        Ok(true)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(self.lock(), condition)
            .unwrap_or_else(PoisonError::into_inner)
    }
}
