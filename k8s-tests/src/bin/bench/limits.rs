//! Specs at each stated limit and at a tenth of it, to show what grows faster than its input.

use k8s_tests::prelude::*;

use crate::Options;
use crate::contender::Contender;
use crate::fleet::Fleet;
use crate::rollout::{RESOURCE, package_name};
use crate::table::{Figures, milliseconds};

/// How much a spec has of each thing that is limited.
#[derive(Clone, Copy)]
struct Size {
    packages: usize,
    /// Whether each package depends on all before it.
    has_dependencies: bool,
    /// For each package. Each file has a glob of its own.
    files: usize,
    kib_per_file: usize,
    windows: usize,
    compartments: usize,
}

const LEAST: Size =
    Size { packages: 1, has_dependencies: false, files: 1, kib_per_file: 0, windows: 0, compartments: 0 };

fn sizes(divisor: usize) -> [(&'static str, Size); 7] {
    let [packages, files, kib_per_file, windows, compartments] = [100, 256, 1000, 32, 1000].map(|it| it / divisor);
    [
        ("packages", Size { packages, ..LEAST }),
        ("dependencies", Size { packages, has_dependencies: true, ..LEAST }),
        ("files and globs", Size { files, ..LEAST }),
        ("config bytes", Size { kib_per_file, ..LEAST }),
        ("windows", Size { windows, ..LEAST }),
        ("compartments", Size { compartments, ..LEAST }),
        // As many files as the record has room for.
        ("together", Size { packages, files: 25, windows, compartments, ..LEAST }),
    ]
}

fn spec(size: Size, edit: usize) -> Value {
    let package = |index: usize| {
        let content = format!("{edit}{}", "x".repeat(size.kib_per_file * 1024));
        let files: Value = (0..size.files).map(|file| (format!("f{file}.conf"), json!(content))).collect();
        let globs: Value = (0..size.files).map(|file| (format!("f{file}.*"), json!({"type": "noop"}))).collect();
        let earlier = (0..index).filter(|_| size.has_dependencies);
        let mut package = package("1.0.0");
        package["dependsOn"] = earlier.map(|index| (package_name(index), "1.0.0")).collect();
        (package["configMap"], package["configInterrupts"]) = (files, globs);
        (package_name(index), package)
    };
    let window = |minute| json!({"schedule": format!("{minute} * * * *"), "duration": "1h"});
    json!({
        "packages": (0..size.packages).map(package).collect::<Value>(),
        "maintenanceWindows": (0..size.windows).map(window).collect::<Value>(),
        "deploymentPolicy": RESOURCE,
    })
}

fn pace(size: Size) -> Value {
    let (budget, strategy) = (json!({"percent": 100}), json!({"fixed": {"initialBatch": 100}}));
    let compartment = |index| {
        let selector = json!({"matchLabels": {"nvidia.com/gpu.clique": format!("rack-{index}")}});
        json!({"name": format!("rack-{index}"), "selector": selector, "budget": budget, "strategy": strategy})
    };
    let compartments: Value = (0..size.compartments).map(compartment).collect();
    policy(RESOURCE, json!({"default": {"budget": budget, "strategy": strategy}, "compartments": compartments}))
}

pub fn measure(options: &Options, contender: &Contender, figures: &mut Figures) {
    for (tenth, whole) in sizes(10).into_iter().zip(sizes(1)) {
        for ((name, size), share) in [(tenth, "a tenth"), (whole, "the limit")] {
            let fleet = Fleet::start(options, contender, |_| None);
            let mut add = |figure, value| figures.add("limits", &format!("{name} at {share}: {figure}"), value);
            let (cluster, cpu_before) = (&fleet.cluster, fleet.usage().cpu_seconds);
            cluster.create(&pace(size));
            for edit in 0..2 {
                cluster.apply(&nodewright(RESOURCE, spec(size, edit)));
                fleet.wait_complete(RESOURCE);
            }
            add("CPU to install and edit, s", fleet.usage().cpu_seconds - cpu_before);

            let file = cluster.dir().join("edit.yaml");
            let manifests = format!("{}\n---\n{}", pace(size), nodewright(RESOURCE, spec(size, 2)));
            std::fs::write(&file, manifests).expect("write a manifest");
            let time = |command| milliseconds(|| drop(cluster.plugin(&[command, "-f", &file.to_string_lossy()]).ok()));
            add("validate, ms", time("validate"));
            add("plan, ms", time("plan"));
        }
    }
}
