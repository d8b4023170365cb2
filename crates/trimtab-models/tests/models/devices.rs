use trimtab_core::device;

#[cfg(not(feature = "wgpu"))]
#[test]
fn an_absent_device_is_an_error() {
    trimtab_fixtures::assert_mentions(&trimtab_fixtures::message(device::wgpu()), &["wgpu", "--features wgpu"]);
}

#[cfg(feature = "wgpu")]
#[test]
fn wgpu_gives_the_cpus_logits_and_greedy_tokens() {
    use trimtab_core::progress::Silent;
    use trimtab_models::{Batch, GenerateConfig, Hooks, LoadOptions, Pass, Precision, TextModel};

    let gpu = LoadOptions::from(&device::wgpu().unwrap()).precision(Precision::F32);
    let prompts = [crate::long(), vec![10, 47, 9]];
    for name in crate::all_names() {
        let cpu = crate::load(&trimtab_fixtures::folder(name)).unwrap();
        let models = [TextModel::from_checkpoint(cpu.checkpoint(), &gpu, &mut Silent).unwrap(), cpu];
        let [ours, expected] = models
            .each_ref()
            .map(|model| crate::values(crate::logits(model, &Batch::new(&prompts).unwrap(), Pass::new())));
        trimtab_fixtures::assert_close(ours, expected, 1e-3);
        if let [TextModel::Causal(gpu), TextModel::Causal(cpu)] = models {
            let config = GenerateConfig::default().max_tokens(4);
            let [ours, expected] = [gpu, cpu]
                .map(|model| model.generate_tokens(&prompts, &config, &mut Hooks::new(), &mut Silent).unwrap());
            assert_eq!(ours, expected, "{name}");
        }
    }
}
