//! The text form of a configuration, as in `HCQ_SIM`.

use super::{
    Access, Config, ConfigError, GpuConfig, Linux, MAX_COMPUTE_UNITS, MAX_CPU_NODES, MAX_GPUS,
    MAX_VRAM_BYTES, MIN_VRAM_BYTES, Rejected, within,
};
use crate::sim::chip::{CHIPS, Chip};

const MAX_CARDS: u64 = 32;
const KEYS: &str = "chip=NAME[+NAME], gpus=N, partitions=spx|cpx, numa=N, \
    kernel=6.1|6.12|7.2|latest, small-bar, no-peer, no-atomics, cus=N, gc=VERSION, vram=SIZE, \
    kfd=denied|absent, fault=N, hang=N, fault-resets, reject=NAME, link=GPU:xLANES, lost=GPU, \
    bad-peer=GPU:GPU, bad-vram=GPU, no-hazards, check-lds or shuffle=SEED";

/// A configuration whose GPUs are yet to be counted out.
struct Draft {
    config: Config,
    /// One card for each chip that was named. The machine has them in turn.
    kinds: Vec<GpuConfig>,
    cards: usize,
    partitioned: bool,
}

impl Config {
    /// Parses comma-separated settings. The empty string is the default machine.
    ///
    /// ```
    /// let config = hcq::sim::Config::from_spec("gpus=1,kernel=6.12,small-bar,vram=512M")?;
    /// assert_eq!(config.gpus[0].vram_bytes, 512 << 20);
    /// # Ok::<(), hcq::sim::ConfigError>(())
    /// ```
    pub fn from_spec(spec: &str) -> Result<Config, ConfigError> {
        // The chips come first, so that other settings change them wherever they stand.
        let chips = spec.rsplit(',').find_map(|setting| setting.trim().strip_prefix("chip="));
        let kinds = chips.unwrap_or(CHIPS[0].name).split('+').map(card);
        let kinds = kinds.collect::<Result<Vec<_>, _>>()?;
        let cards = kinds.len().max(2);
        let mut draft = Draft { config: Config::default(), kinds, cards, partitioned: false };
        for setting in spec.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            draft.apply(setting)?;
        }
        draft.finish()
    }
}

/// The largest product with this chip. An APU has the carve-out that firmware usually sets.
fn card(name: &str) -> Result<GpuConfig, ConfigError> {
    let chip = CHIPS.iter().find(|chip| chip.name == name).ok_or_else(|| {
        let names: Vec<_> = CHIPS.iter().map(|chip| chip.name).collect();
        ConfigError::new(&format!("chip={name}"), &format!("one of {}", names.join(", ")))
    })?;
    Ok(GpuConfig {
        gfx_target_version: chip.version,
        compute_units: chip.compute_units,
        vram_bytes: chip.vram_gib.map_or(512 << 20, |gib| gib << 30),
        integrated: chip.vram_gib.is_none(),
        ..GpuConfig::default()
    })
}

impl Draft {
    fn apply(&mut self, setting: &str) -> Result<(), ConfigError> {
        let Self { config, kinds, cards, partitioned } = self;
        let expected = |what| ConfigError::new(setting, what);
        let number = |text: &str, min, max| within(setting, text.parse().ok(), min, max);
        let index = |text| number(text, 0, MAX_GPUS - 1).map(|index| index as usize);
        let gpus = kinds.iter_mut();
        let flaws = &mut config.flaws;
        match setting.split_once('=').map_or((setting, None), |(k, v)| (k, Some(v))) {
            ("chip", Some(_)) => {}
            ("gpus", Some(count)) => *cards = number(count, 0, MAX_CARDS)? as usize,
            ("partitions", Some(mode @ ("spx" | "cpx"))) => *partitioned = mode == "cpx",
            ("partitions", _) => return Err(expected("spx or cpx")),
            ("numa", Some(count)) => config.cpu_nodes = number(count, 1, MAX_CPU_NODES)? as u32,
            ("kernel", Some("6.1")) => config.linux = Linux::V6_1,
            ("kernel", Some("6.12")) => config.linux = Linux::V6_12,
            ("kernel", Some("7.2" | "latest")) => config.linux = Linux::V7_2,
            ("kernel", _) => return Err(expected("6.1, 6.12, 7.2 or latest")),
            ("small-bar", None) => gpus.for_each(|gpu| gpu.large_bar = false),
            ("no-peer", None) => config.peer_access = false,
            ("no-atomics", None) => gpus.for_each(|gpu| gpu.pcie_atomics = false),
            ("cus", Some(count)) => {
                let count = number(count, 1, MAX_COMPUTE_UNITS)? as u32;
                gpus.for_each(|gpu| gpu.compute_units = count);
            }
            ("gc", version) => {
                let mut apus = gpus.filter(|gpu| gpu.gfx_target_version == 110_003).peekable();
                let core = match (version, apus.peek()) {
                    (Some("11.0.1"), Some(_)) => [11, 0, 1],
                    (Some("11.0.4"), Some(_)) => [11, 0, 4],
                    _ => return Err(expected("11.0.1 or 11.0.4, with chip=gfx1103")),
                };
                apus.for_each(|gpu| gpu.graphics_core = Some(core));
            }
            ("vram", Some(size)) => {
                let bytes = parse_size(size)
                    .filter(|bytes| (MIN_VRAM_BYTES..=MAX_VRAM_BYTES).contains(bytes))
                    .ok_or_else(|| expected("a size from 16M to 1024G"))?;
                gpus.for_each(|gpu| gpu.vram_bytes = bytes);
            }
            ("kfd", Some("denied")) => config.kfd = Access::Denied,
            ("kfd", Some("absent")) => config.kfd = Access::Absent,
            ("kfd", _) => return Err(expected("denied or absent")),
            ("fault", Some(n)) => config.fault_at_dispatch = Some(number(n, 1, u64::MAX)?),
            ("hang", Some(n)) => config.hang_at_dispatch = Some(number(n, 1, u64::MAX)?),
            ("fault-resets", None) => flaws.fault_resets = true,
            ("reject", Some(name)) => flaws.rejected |= Rejected::parse(setting, name)?,
            ("link", value) => {
                let parts = value.and_then(|value| value.split_once(":x"));
                let (gpu, lanes) =
                    parts.ok_or_else(|| expected("a GPU and a width, as in 3:x4"))?;
                flaws.narrow_links.insert(index(gpu)?, number(lanes, 1, 16)? as u32);
            }
            ("bad-peer", value) => {
                let parts = value.and_then(|value| value.split_once(':'));
                let (from, to) = parts.ok_or_else(|| expected("two GPUs, as in 1:4"))?;
                flaws.bad_peers.insert((index(from)?, index(to)?));
            }
            ("lost", Some(gpu)) => _ = flaws.lost.insert(index(gpu)?),
            ("bad-vram", Some(gpu)) => _ = flaws.bad_vram.insert(index(gpu)?),
            ("no-hazards", None) => config.hazards = false,
            ("check-lds", None) => config.check_lds = true,
            ("shuffle", Some(seed)) => config.shuffle = Some(number(seed, 0, u64::MAX)?),
            _ => return Err(expected(KEYS)),
        }
        Ok(())
    }

    fn finish(self) -> Result<Config, ConfigError> {
        let Self { mut config, kinds, cards, partitioned } = self;
        let dies = |card: &GpuConfig| Chip::nearest(card.gfx_target_version).dies;
        if partitioned && kinds.iter().all(|card| dies(card) == 1) {
            return Err(ConfigError::new("partitions=cpx", "chip=gfx942 or gfx950"));
        }
        config.gpus.clear();
        for card in kinds.iter().cycle().take(cards) {
            let parts = if partitioned { dies(card) } else { 1 };
            config.gpus.extend((0..parts).map(|number| GpuConfig {
                compute_units: card.compute_units.div_ceil(parts),
                vram_bytes: (card.vram_bytes / u64::from(parts)).max(MIN_VRAM_BYTES),
                partition: (parts > 1).then_some(number),
                ..card.clone()
            }));
        }
        if partitioned && config.gpus.len() as u64 > MAX_GPUS {
            return Err(ConfigError::new("partitions=cpx", "at most eight cards"));
        }
        config.flaws.validate(&config)?;
        Ok(config)
    }
}

/// A bare K, M, G or T is binary, as are KiB and the like; KB and the like are decimal.
fn parse_size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit: f64 = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" => 1.0,
        "k" | "kib" => 1024.0,
        "m" | "mib" => 1024.0 * 1024.0,
        "g" | "gib" => 1024.0 * 1024.0 * 1024.0,
        "t" | "tib" => 1024.0 * 1024.0 * 1024.0 * 1024.0,
        "kb" => 1e3,
        "mb" => 1e6,
        "gb" => 1e9,
        "tb" => 1e12,
        _ => return None,
    };
    Some((digits.parse::<f64>().ok()? * unit) as u64)
}
