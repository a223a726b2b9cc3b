//! The kernels that a crate ships: described for the command in its author's builds, and embedded
//! in its users'.

pub(crate) mod draft;
mod embed;
mod recipes;
mod shipment;

pub(crate) use self::{embed::embed, shipment::Shipment};
