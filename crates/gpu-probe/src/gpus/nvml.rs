//! Lists the devices that NVML knows. Runs in the child.

use nvml_wrapper::{Device, Nvml, error::NvmlError};
use serde::{Deserialize, Serialize};

use crate::protocol::ProbeResult;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NvmlInventory {
    pub driver_version: Option<String>,
    pub devices: Vec<NvmlDevice>,
}

/// What CUDA would count as one GPU: a card, or a MIG instance of one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NvmlDevice {
    /// In the form of `Gpu::uuid`.
    pub uuid: String,
    /// The UUID of the whole card. Under old drivers, CUDA reports this for a MIG instance too.
    pub card_uuid: String,
    pub name: Option<String>,
    pub mig: Option<bool>,
}

/// The inventory is empty where NVML is not installed, as on some Jetsons.
pub(crate) fn inventory() -> ProbeResult<NvmlInventory> {
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_)) => return Ok(NvmlInventory::default()),
        Err(error) => return Err(format!("did not start: {error}")),
    };
    let cards = 0..nvml.device_count().unwrap_or(0);
    let cards = cards.filter_map(|index| nvml.device_by_index(index).ok());
    let devices = cards.filter_map(|card| card_devices(&card)).flatten().collect();
    Ok(NvmlInventory { driver_version: nvml.sys_driver_version().ok(), devices })
}

/// `None` for a card with no UUID, since nothing else ties it to CUDA's list.
fn card_devices(card: &Device<'_>) -> Option<Vec<NvmlDevice>> {
    let card_uuid = device_uuid(card)?;
    let mig = card.mig_mode().ok().map(|mode| mode.current != 0);
    let describe = |device: &Device<'_>| {
        let name = device.name().or_else(|_| card.name()).ok();
        Some(NvmlDevice { uuid: device_uuid(device)?, card_uuid: card_uuid.clone(), name, mig })
    };
    // NVML counts slots for instances, and any of them may be empty.
    let slots = 0..card.mig_device_count().unwrap_or(0);
    let instances = slots.filter_map(|slot| describe(&card.mig_device_by_index(slot).ok()?));
    let instances: Vec<_> = instances.collect();
    Some(if instances.is_empty() { vec![describe(card)?] } else { instances })
}

fn device_uuid(device: &Device<'_>) -> Option<String> {
    let uuid = device.uuid().ok()?;
    Some(uuid.trim_start_matches("MIG-").trim_start_matches("GPU-").to_owned())
}
