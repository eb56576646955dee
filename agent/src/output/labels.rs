//! perf's words for what an SPE record says. Each word is written with a blank before it.

use std::fmt::{Result, Write};

use crate::model::spe::{Access, BranchRole, Events, ExecutionUnit, Operation};

const EVENTS: [(Events, &str); 22] = [
    (Events::EXCEPTION, " EXCEPTION-GEN"),
    (Events::RETIRED, " RETIRED"),
    (Events::L1_ACCESS, " L1D-ACCESS"),
    (Events::L1_MISS, " L1D-REFILL"),
    (Events::TLB_ACCESS, " TLB-ACCESS"),
    (Events::TLB_MISS, " TLB-REFILL"),
    (Events::NOT_TAKEN, " NOT-TAKEN"),
    (Events::MISPREDICTED, " MISPRED"),
    (Events::LLC_ACCESS, " LLC-ACCESS"),
    (Events::LLC_MISS, " LLC-REFILL"),
    (Events::REMOTE, " REMOTE-ACCESS"),
    (Events::MISALIGNED, " ALIGNMENT"),
    (Events::TRANSACTIONAL, " TXN"),
    (Events::PARTIAL_PREDICATE, " SVE-PARTIAL-PRED"),
    (Events::EMPTY_PREDICATE, " SVE-EMPTY-PRED"),
    (Events::L2_ACCESS, " L2D-ACCESS"),
    (Events::L2_MISS, " L2D-MISS"),
    (Events::HIT_MODIFIED, " HITM"),
    (Events::RECENTLY_FETCHED, " LFB"),
    (Events::SNOOPED, " SNOOPED"),
    (Events::STREAMING_SVE, " STREAMING-SVE"),
    (Events::SHARED_SME_UNIT, " SMCU"),
];

/// Bits 12 to 15, 26 to 31 and 48 to 63.
const VENDOR_EVENTS: u64 = 0xffff_0000_fc00_f000;

pub fn events(events: Events, out: &mut String) -> Result {
    for (event, label) in EVENTS {
        flag(events.contains(event), label, out);
    }
    let (mut rest, mut separator) = (events.bits() & VENDOR_EVENTS, " IMPDEF:");
    while rest != 0 {
        write!(out, "{separator}{}", rest.trailing_zeros())?;
        (rest, separator) = (rest & (rest - 1), ",");
    }
    Ok(())
}

/// What follows the word for the operation's class.
pub fn details(operation: Operation, out: &mut String) -> Result {
    match operation {
        Operation::Other { unit, floating_point } => return other(unit, floating_point, out),
        Operation::Load(kind) | Operation::Store(kind) => return access(kind, out),
        Operation::Branch { conditional, indirect, guarded_stack, role } => {
            flag(conditional, " COND", out);
            flag(indirect, " IND", out);
            flag(guarded_stack, " GCS", out);
            out.push_str(match role {
                BranchRole::NotReported => "",
                BranchRole::Call => " CR-BL",
                BranchRole::Return => " CR-RET",
                BranchRole::Jump => " CR-NON-BL-RET",
            });
        }
        Operation::Reserved { class, payload } => write!(out, " {payload:#x} ({class})")?,
    }
    Ok(())
}

fn other(unit: ExecutionUnit, floating_point: bool, out: &mut String) -> Result {
    let selection = |conditional| if conditional { " COND-SELECT" } else { " INSN-OTHER" };
    match unit {
        ExecutionUnit::General { conditional, simd } => {
            flag(simd, " ASE", out);
            flag(floating_point, " FP", out);
            out.push_str(selection(conditional));
        }
        ExecutionUnit::Sve(vector) => {
            write!(out, " EVLEN {}", vector.bits)?;
            flag(floating_point, " FP", out);
            flag(vector.predicated, " PRED", out);
        }
        ExecutionUnit::Sme { bits } => {
            write!(out, " ETS {bits}")?;
            flag(floating_point, " FP", out);
        }
        ExecutionUnit::Reserved(payload) => out.push_str(selection(payload & 1 == 1)),
    }
    Ok(())
}

fn access(access: Access, out: &mut String) -> Result {
    match access {
        Access::GeneralRegisters => out.push_str(" GP-REG"),
        Access::SimdRegisters => out.push_str(" SIMD-FP"),
        Access::UnspecifiedRegisters => out.push_str(" UNSPEC-REG"),
        Access::AllocationTags => out.push_str(" MTE-TAG"),
        Access::MemoryCopy => out.push_str(" MEMCPY"),
        Access::MemorySet => out.push_str(" MEMSET"),
        Access::SystemRegister => out.push_str(" NV-SYSREG"),
        Access::Ordered { atomic, exclusive, acquire_release } => {
            flag(atomic, " AT", out);
            flag(exclusive, " EXCL", out);
            flag(acquire_release, " AR", out);
        }
        Access::Vector { vector, gather_scatter } => {
            write!(out, " EVLEN {}", vector.bits)?;
            flag(vector.predicated, " PRED", out);
            flag(gather_scatter, " SG", out);
        }
        Access::GuardedStack { common } => out.push_str(if common { " GCS COMM" } else { " GCS" }),
        Access::Reserved(_) => {}
    }
    Ok(())
}

fn flag(is_set: bool, label: &str, out: &mut String) {
    if is_set {
        out.push_str(label);
    }
}
