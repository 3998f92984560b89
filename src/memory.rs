//! The hard limit on the memory that unfinished sends hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// The bytes that all partitions of a client draw on.
pub(crate) struct Budget {
    limit: usize,
    free: AtomicUsize,
    released: Notify,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, free: AtomicUsize::new(limit), released: Notify::new() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn free(&self) -> usize {
        self.free.load(SeqCst)
    }
}

/// One partition's part of a [`Budget`].
///
/// It may take more only while it holds less than remains free. So a partition that is stuck ends up with about half,
/// the next with a quarter, and there is always some left for those that move.
pub(crate) struct Account {
    budget: Arc<Budget>,
    held: AtomicUsize,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, held: AtomicUsize::new(0) }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn held(&self) -> usize {
        self.held.load(SeqCst)
    }

    #[inline]
    pub fn has_room_for(&self, bytes: usize) -> bool {
        admits(self.held(), self.budget.free(), bytes)
    }

    /// Takes `bytes` if they are to be had. The caller gives them back, or hands them to a [`Charge`].
    #[inline]
    pub fn try_take(&self, bytes: usize) -> bool {
        let held = self.held();
        let take = |free| admits(held, free, bytes).then(|| free - bytes);
        let taken = self.budget.free.fetch_update(SeqCst, SeqCst, take).is_ok();
        if taken {
            self.held.fetch_add(bytes, SeqCst);
        }
        taken
    }

    pub fn give_back(&self, bytes: usize) {
        if bytes > 0 {
            self.give_back_quietly(bytes);
            self.wake_waiters();
        }
    }

    fn give_back_quietly(&self, bytes: usize) {
        self.held.fetch_sub(bytes, SeqCst);
        self.budget.free.fetch_add(bytes, SeqCst);
    }

    pub fn wake_waiters(&self) {
        self.budget.released.notify_waiters();
    }

    /// Completes when any account next gives bytes back, counted from this call.
    pub fn released(&self) -> Notified<'_> {
        self.budget.released.notified()
    }
}

#[inline]
fn admits(held: usize, free: usize, bytes: usize) -> bool {
    bytes <= free && held < free
}

/// Bytes taken from an [`Account`], which go back when this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn empty(account: Arc<Account>) -> Self {
        Self { account, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Becomes the owner of `bytes` that [`Account::try_take`] gave.
    #[inline]
    pub fn adopt(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let taken = self.account.try_take(bytes);
        if taken {
            self.adopt(bytes);
        }
        taken
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.shrink_quietly_to(bytes);
        self.account.wake_waiters();
    }

    /// Wakes nobody, which is cheaper. A [`Self::shrink_to`] must follow soon.
    pub fn shrink_quietly_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        self.account.give_back_quietly(surplus);
    }

    /// Moves up to `bytes` into a charge of their own.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { account: self.account.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.give_back(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(budget: &Arc<Budget>) -> Charge {
        let mut charge = Charge::empty(Arc::new(Account::new(budget.clone())));
        while charge.try_grow(10) {}
        charge
    }

    #[test]
    fn stuck_accounts_leave_room_for_others_and_give_everything_back() {
        let budget = Arc::new(Budget::new(800));
        let stuck = [fill(&budget), fill(&budget), fill(&budget)];
        assert_eq!(stuck.each_ref().map(Charge::bytes), [400, 200, 100]);
        drop(stuck);
        assert_eq!(budget.free(), 800);
    }

    #[test]
    fn an_empty_account_may_take_the_whole_limit_and_no_more() {
        let account = Account::new(Arc::new(Budget::new(800)));
        assert!(!account.try_take(801));
        assert!(account.try_take(800));
    }
}
