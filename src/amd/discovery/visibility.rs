//! The GPUs that a job scheduler or the user has given this process, by ROCm's variables.
//!
//! Each variable lists GPUs by index or by the start of a `GPU-` UUID, and so also renumbers them.
//! ROCr applies `ROCR_VISIBLE_DEVICES`, and HIP then applies its own to what is left. Both end a
//! list at the first entry that names no GPU (ROCr `RvdFilter`, HIP `roc::Device::init`).

use super::topology::Node;

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";

/// The variables that are set, with their values. The default hides nothing.
#[derive(Default)]
pub struct Visibility(Vec<(&'static str, String)>);

impl Visibility {
    pub fn from_environment() -> Self {
        let read = |name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned()));
        Self([ROCR, HIP].into_iter().filter_map(read).collect())
    }

    /// The settings as a shell would take them, if there are any.
    pub fn describe(&self) -> Option<String> {
        let settings: Vec<_> =
            self.0.iter().map(|(name, list)| format!("{name}={list:?}")).collect();
        (!settings.is_empty()).then(|| settings.join(" "))
    }

    /// The GPUs that the variables leave, in their new order.
    pub fn select(&self, all: &[Node]) -> Vec<Node> {
        self.0.iter().fold(all.to_vec(), |gpus, (variable, list)| {
            let mut chosen = Vec::new();
            for index in list.split(',').map_while(|entry| index_of(entry.trim(), &gpus)) {
                if !chosen.contains(&index) {
                    chosen.push(index);
                } else if *variable == ROCR {
                    // ROCr ends the list at a repeated GPU, where HIP only skips that.
                    break;
                }
            }
            chosen.into_iter().map(|index| gpus[index].clone()).collect()
        })
    }
}

fn index_of(entry: &str, gpus: &[Node]) -> Option<usize> {
    let entry = entry.to_ascii_lowercase();
    let Some(start) = entry.strip_prefix("gpu-").filter(|start| !start.is_empty()) else {
        return entry.parse().ok().filter(|&index| index < gpus.len());
    };
    let has_uuid = |&index: &usize| {
        let id = gpus[index].optional("unique_id");
        id.is_some_and(|id| id != 0 && format!("{id:016x}").starts_with(start))
    };
    let mut matches = (0..gpus.len()).filter(has_uuid);
    matches.next().filter(|_| matches.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visible(settings: &[(&'static str, &str)]) -> Vec<u32> {
        let node = |(gpu_id, unique_id)| Node {
            gpu_id,
            number: gpu_id + 1,
            properties: [("unique_id".to_owned(), unique_id)].into(),
        };
        let all = [(0, 0xAB00_0000_0000_0001), (1, 0xAB10_0000_0000_0002), (2, 0)].map(node);
        let settings = settings.iter().map(|&(name, list)| (name, list.to_owned()));
        Visibility(settings.collect()).select(&all).iter().map(|node| node.gpu_id).collect()
    }

    #[test]
    fn f22_lists_mean_what_they_mean_to_rocm() {
        assert_eq!(visible(&[]), [0, 1, 2]);
        for variable in [ROCR, HIP] {
            for (list, wanted) in [
                ("1", &[1][..]),
                ("2, 0", &[2, 0]),
                ("", &[]),
                ("-1", &[]),
                ("1,7,0", &[1]),
                ("1,,0", &[1]),
                ("GPU-ab1,0", &[1, 0]),
                ("GPU-AB00000000000001", &[0]),
                ("GPU-ab", &[]),
                ("GPU-0", &[]),
            ] {
                assert_eq!(visible(&[(variable, list)]), wanted, "{variable}={list}");
            }
        }
        assert_eq!(visible(&[(ROCR, "1,1,0")]), [1]);
        assert_eq!(visible(&[(HIP, "1,1,0")]), [1, 0]);
        assert_eq!(visible(&[(ROCR, "2,1"), (HIP, "1,2")]), [1]);
    }
}
