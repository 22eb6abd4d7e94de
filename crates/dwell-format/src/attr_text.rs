//! An attr's fields as text, by the kernel's names.

use crate::Attr;
use crate::attr::flag;

// Each list names the bits of a word, from the lowest.
const SAMPLE_TYPE: &str = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW \
    BRANCH_STACK REGS_USER STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR \
    AUX CGROUP DATA_PAGE_SIZE CODE_PAGE_SIZE WEIGHT_STRUCT";
const READ_FORMAT: &str = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
const FLAGS: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv \
    exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark precise_ip - mmap_data \
    sample_id_all exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user \
    mmap2 comm_exec use_clockid context_switch write_backward namespaces ksymbol bpf_event \
    aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap defer_callchain \
    defer_output";

impl Attr {
    /// The name and value of the type, and of each field and flag that is not 0.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let hex = |word: u64| if word == 0 { String::new() } else { format!("{word:#x}") };
        let mut fields = vec![
            ("config", hex(self.config)),
            ("{ sample_period, sample_freq }", self.sample_period.to_string()),
            ("sample_type", bit_names(self.sample_type, SAMPLE_TYPE)),
            ("read_format", bit_names(self.read_format, READ_FORMAT)),
        ];
        for (bit, name) in FLAGS.split(' ').enumerate().filter(|&(_, name)| name != "-") {
            let mask = if bit as u32 == flag::PRECISE_IP_SHIFT { 3 } else { 1 };
            fields.push((name, (self.flags >> bit & mask).to_string()));
        }
        fields.extend([
            ("{ wakeup_events, wakeup_watermark }", self.wakeup_events.to_string()),
            ("bp_type", self.bp_type.to_string()),
            ("{ bp_addr, config1 }", hex(self.config1)),
            ("{ bp_len, config2 }", hex(self.config2)),
            ("branch_sample_type", hex(self.branch_sample_type)),
            ("sample_regs_user", hex(self.sample_regs_user)),
            ("sample_stack_user", self.sample_stack_user.to_string()),
            ("clockid", self.clockid.to_string()),
            ("sample_regs_intr", hex(self.sample_regs_intr)),
            ("aux_watermark", self.aux_watermark.to_string()),
            ("sample_max_stack", self.sample_max_stack.to_string()),
            ("aux_sample_size", self.aux_sample_size.to_string()),
            ("config3", hex(self.config3)),
        ]);
        fields.retain(|(_, value)| !value.is_empty() && value != "0");
        fields.insert(0, ("type", self.kind.to_string()));
        fields
    }
}

fn bit_names(word: u64, names: &str) -> String {
    let name = |bit| names.split(' ').nth(bit).map_or_else(|| format!("bit{bit}"), str::to_owned);
    (0..64).filter(|bit| word >> bit & 1 != 0).map(name).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attr::field;

    #[test]
    fn bits_go_by_their_names() {
        let attr = Attr {
            sample_type: field::TID | field::WEIGHT_STRUCT | 1 << 40,
            flags: 2 << flag::PRECISE_IP_SHIFT | flag::MMAP_DATA | flag::DEFER_OUTPUT,
            ..Attr::default()
        };
        let text: Vec<_> = attr.describe().iter().map(|(k, v)| format!("{k}={v}")).collect();
        assert_eq!(
            text.join(" "),
            "type=0 sample_type=TID|WEIGHT_STRUCT|bit40 precise_ip=2 mmap_data=1 defer_output=1"
        );
    }
}
