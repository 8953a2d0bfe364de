//! What the user says that the machine should have.

use std::str::FromStr;

use crate::Link;

/// The speeds of PCIe 1 to 7, in GT/s.
const SPEEDS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];
const WIDTHS: [u32; 7] = [1, 2, 4, 8, 12, 16, 32];

/// As in `gpus=6,link=16x16,peer`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expect {
    /// The number of GPUs, or of cards if they are partitioned.
    pub gpus: Option<usize>,
    /// The least link that each card has under load.
    pub link: Option<Link>,
    /// Whether the GPUs reach each other's memory.
    pub peer: Option<bool>,
}

impl FromStr for Expect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut expect = Self::default();
        for item in text.to_lowercase().split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            let is_repeated = match (key.trim(), value.trim()) {
                ("gpus", count) => {
                    let count = count.parse().ok().filter(|&count| count > 0);
                    let count =
                        count.ok_or(format!("{item:?} needs a number from 1, as in gpus=8"))?;
                    expect.gpus.replace(count).is_some()
                }
                ("link", link) => {
                    let link = parse_link(link).ok_or(format!(
                        "{item:?} needs GT/s and lanes, as in link=16x16 for PCIe 4 x16. PCIe 3 has \
                         8 GT/s, and PCIe 5 has 32"
                    ))?;
                    expect.link.replace(link).is_some()
                }
                (key @ ("peer" | "no-peer"), "") => expect.peer.replace(key == "peer").is_some(),
                _ => return Err(format!("{item:?} is not gpus=N, link=GTxLANES, peer or no-peer")),
            };
            if is_repeated {
                return Err(format!("{item:?} repeats or contradicts an earlier item"));
            }
        }
        Ok(expect)
    }
}

fn parse_link(text: &str) -> Option<Link> {
    let (speed, lanes) = text.split_once('x')?;
    Some(Link {
        gigatransfers: speed.trim().parse().ok().filter(|speed| SPEEDS.contains(speed))?,
        lanes: lanes.trim().parse().ok().filter(|lanes| WIDTHS.contains(lanes))?,
    })
}
