//! What a BPF program's result means, and what its context is.

use crate::sys::bpf::ProgramType;

/// The names of a kind of program's results, from the lowest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdicts {
    lowest: i128,
    names: &'static [&'static str],
}

const XDP: Verdicts = Verdicts {
    lowest: 0,
    names: &["XDP_ABORTED", "XDP_DROP", "XDP_PASS", "XDP_TX", "XDP_REDIRECT"],
};
const TC: Verdicts = Verdicts {
    lowest: -1,
    names: &[
        "TC_ACT_UNSPEC",
        "TC_ACT_OK",
        "TC_ACT_RECLASSIFY",
        "TC_ACT_SHOT",
        "TC_ACT_PIPE",
        "TC_ACT_STOLEN",
        "TC_ACT_QUEUED",
        "TC_ACT_REPEAT",
        "TC_ACT_REDIRECT",
        "TC_ACT_TRAP",
    ],
};
const SOCKET: Verdicts = Verdicts { lowest: 0, names: &["SK_DROP", "SK_PASS"] };
const NETFILTER: Verdicts = Verdicts { lowest: 0, names: &["NF_DROP", "NF_ACCEPT"] };

impl Verdicts {
    pub fn of(kind: ProgramType) -> Option<Self> {
        use ProgramType as Type;
        match kind {
            Type::Xdp => Some(XDP),
            Type::SchedCls | Type::SchedAct => Some(TC),
            Type::CgroupSkb | Type::SkSkb | Type::SkMsg | Type::SkReuseport | Type::SkLookup => {
                Some(SOCKET)
            }
            Type::Netfilter => Some(NETFILTER),
            _ => None,
        }
    }

    pub fn name(self, number: i128) -> Option<&'static str> {
        self.names.get(usize::try_from(number - self.lowest).ok()?).copied()
    }
}

pub fn number_of(name: &str) -> Option<i128> {
    let mut all =
        [XDP, TC, SOCKET, NETFILTER].into_iter().flat_map(|it| (it.lowest..).zip(it.names));
    all.find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(number, _)| number)
}

/// The struct that a program really gets. The one that it declares exists only for the verifier.
pub fn context_of(kind: ProgramType) -> Option<&'static str> {
    use ProgramType as Type;
    match kind {
        Type::Xdp => Some("xdp_buff"),
        Type::SchedCls | Type::SchedAct | Type::SocketFilter | Type::CgroupSkb | Type::SkSkb => {
            Some("sk_buff")
        }
        _ => None,
    }
}
