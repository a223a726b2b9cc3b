//! Other machines. Each is a command that gives a shell, and a rented one also has a life to manage.

pub(crate) mod exchange;
pub mod lookup;
pub(crate) mod order;
mod pod_name;
mod pod_ssh;
mod records;
pub(crate) mod rental;
pub mod renter;
pub(crate) mod shell;
pub mod survey;
