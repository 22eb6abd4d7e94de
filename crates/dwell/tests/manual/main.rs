//! What a newcomer meets: the manual, the man pages, and perf's habits.

mod generated;
mod habits;
mod installed;
mod pages;
