//! Generates the Pulsar protocol's types from `proto/`, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "pulsar")]
    generate_pulsar_types()?;
    Ok(())
}

#[cfg(feature = "pulsar")]
fn generate_pulsar_types() -> Result<(), Box<dyn std::error::Error>> {
    /// Large and rare: inline, they would set the size of every receipt and delivery.
    const BOXED_COMMANDS: [&str; 6] = [
        "connect",
        "subscribe",
        "producer",
        "consumer_stats_response",
        "get_last_message_id_response",
        "get_schema_response",
    ];

    let mut config = prost_build::Config::new();
    config.bytes(["."]).disable_comments(["."]);
    // These carry credentials. Their `Debug` is written by hand.
    config.skip_debug([".pulsar.CommandConnect", ".pulsar.AuthData"]);
    for command in BOXED_COMMANDS {
        config.boxed(format!(".pulsar.BaseCommand.command.{command}"));
    }
    config.compile_fds(protox::compile(["command.proto"], ["proto"])?)?;
    Ok(())
}
