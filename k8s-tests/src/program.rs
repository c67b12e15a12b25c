//! What the demo, the benchmark and the soak test share.

/// Makes a failed step read as an error message and not as a crash.
pub fn report_failures_plainly() {
    std::panic::set_hook(Box::new(|failure| {
        eprintln!("error: {}", failure.payload_as_str().unwrap_or("a step failed"))
    }));
}

/// A process's use of the machine, from Linux's `/proc`.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// Heap and stacks. The rest of resident memory is the binary's own pages, which the kernel may drop.
    pub private_mib: f64,
    /// The most that was ever resident.
    pub peak_mib: f64,
}

impl Usage {
    #[track_caller]
    pub fn of(pid: u32) -> Self {
        let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).expect("read a process from /proc");
        let (stat, status) = (read("stat"), read("status"));
        let number = |word: &str| word.parse::<f64>().expect("read a number from /proc");
        // utime and stime follow the program's name, which may hold spaces.
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let ticks: f64 = after_name.split_whitespace().skip(11).take(2).map(number).sum();
        let mib = |field| {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the operator has exited");
            number(line.trim().trim_end_matches(" kB")) / 1024.0
        };
        let cpu_seconds = ticks / rustix::param::clock_ticks_per_second() as f64;
        Self { cpu_seconds, private_mib: mib("RssAnon:"), peak_mib: mib("VmHWM:") }
    }
}

/// The value below which this share of the values lies; 0.5 gives the median.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() - 1) as f64 * share;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_between_neighbours() {
        assert_eq!(quantile(&[9.0, 1.0, 4.0], 0.5), 4.0);
        assert_eq!(quantile(&[3.0, 1.0], 0.5), 2.0);
        assert_eq!(quantile(&[9.0, 1.0, 4.0], 1.0), 9.0);
        assert_eq!(quantile(&[7.0], 0.99), 7.0);
    }
}
