//! The examples in `--help`.

use clap::Command;

const MOST_SHOWN: usize = 3;
const EXAMPLES: &[&str] = &[
    "geminga serve",
    "geminga serve --bind 10.0.0.1 --peers 1=10.0.0.1:6670,2=10.0.0.2:6670,3=10.0.0.3:6670",
    "geminga serve --config geminga.toml --set log.level=debug",
    "geminga dev",
    "geminga dev --bind 127.0.1.1 --data-dir west --set cluster.name=west",
    "echo hello | geminga produce greetings",
    "geminga produce scans --file scan.tiff",
    "geminga consume greetings --subscription me --from earliest --count 1",
    "geminga consume scans --subscription me --count 1 --format raw > scan.tiff",
    "geminga tenants create shop --admin-roles ops",
    "geminga tenants list",
    "geminga tenants get shop",
    "geminga tenants update shop --admin-roles ops,release",
    "geminga tenants delete shop",
    "geminga tenants clusters shop",
    "geminga tenants set-clusters shop east,west",
    "geminga namespaces create shop/eu",
    "geminga namespaces list shop",
    "geminga namespaces delete shop/eu",
    "geminga namespaces usage shop/eu shop/us",
    "geminga namespaces policies shop/eu",
    "geminga namespaces set-policies shop/eu --retention-seconds 86400",
    "geminga namespaces clear-policies shop/eu retention",
    "geminga namespaces permissions shop/eu",
    "geminga namespaces grant-permission shop/eu --role app --actions produce,consume",
    "geminga namespaces revoke-permission shop/eu --role app",
    "geminga namespaces subscription-roles shop/eu",
    "geminga namespaces set-subscription-roles shop/eu billing --roles billing-app",
    "geminga namespaces properties shop/eu",
    "geminga namespaces set-properties shop/eu team=checkout",
    "geminga namespaces remove-properties shop/eu team",
    "geminga namespaces clusters shop/eu",
    "geminga namespaces set-clusters shop/eu east,west",
    "geminga topics create orders --partitions 4",
    "geminga topics list --idle-for 7d",
    "geminga topics stats orders --format json",
    "geminga topics describe orders",
    "geminga topics grow orders 8",
    "geminga topics unload orders",
    "geminga topics terminate orders",
    "geminga topics compact orders",
    "geminga topics offload orders --keep-bytes 1000000000",
    "geminga topics delete orders",
    "geminga topics policies orders",
    "geminga topics set-policies orders --ttl-seconds 3600",
    "geminga topics clear-policies orders ttl",
    "geminga topics permissions orders",
    "geminga topics grant-permission orders --role app --actions consume",
    "geminga topics revoke-permission orders --role app",
    "geminga topics properties orders",
    "geminga topics set-properties orders team=checkout",
    "geminga topics remove-properties orders team",
    "geminga topics clusters orders",
    "geminga topics set-clusters orders east",
    "geminga schemas upload orders order.avsc",
    "geminga schemas upload greetings --type STRING",
    "geminga schemas check orders order.avsc",
    "geminga schemas list orders",
    "geminga schemas get orders 0",
    "geminga schemas delete orders",
    "geminga scalable-topics create clicks --segments 4",
    "geminga scalable-topics migrate-to-scalable orders",
    "geminga scalable-topics layout clicks",
    "geminga scalable-topics list",
    "geminga scalable-topics stats clicks",
    "geminga scalable-topics split clicks 0",
    "geminga scalable-topics merge clicks 1 2",
    "geminga scalable-topics rebucket clicks 3 8",
    "geminga scalable-topics delete clicks",
    "geminga subscriptions create orders billing --from earliest",
    "geminga subscriptions list orders",
    "geminga subscriptions explain orders billing",
    "geminga subscriptions lagging shop/eu --order backlog",
    "geminga subscriptions peek orders billing",
    "geminga subscriptions seek orders billing 2030-01-31T12:00:00Z",
    "geminga subscriptions seek orders billing 1h",
    "geminga subscriptions seek orders billing 0:12:345:0",
    "geminga subscriptions skip orders billing --all",
    "geminga subscriptions expire orders billing 7d",
    "geminga subscriptions properties orders billing",
    "geminga subscriptions set-properties orders billing team=payments",
    "geminga subscriptions set-replicated orders billing true",
    "geminga subscriptions delete orders billing",
    "geminga transactions list --topic orders --older-than 1m",
    "geminga transactions show 86016",
    "geminga transactions abort 86016",
    "geminga backup create",
    "geminga backup list",
    "geminga backup verify 20270102T030000000Z",
    "geminga backup delete 20270102T030000000Z",
    "geminga restore --from s3://cold/geminga --config geminga.toml --data-dir /var/lib/geminga",
    "geminga cluster status",
    "geminga cluster remove 3 --wait",
    "geminga cluster remove --above 3 --wait",
    "geminga clusters list",
    "geminga clusters create west --service-url https://west.example.com:8443 --remote-token-file west.token",
    "geminga clusters update west --service-url https://west.example.com:8443 --remote-ca-file west.pem",
    "geminga clusters delete west",
    "geminga import plan --service-url http://pulsar:8080 --broker-url pulsar://pulsar:6650",
    "geminga import start --service-url http://pulsar:8080 --broker-url pulsar://pulsar:6650 shop",
    "geminga import status",
    "geminga import promote",
    "geminga import cancel",
    "geminga import find-id orders 1207 33",
    "geminga audit --action delete --target shop/eu/orders",
    "geminga audit --outcome refused --since 1h",
    "geminga audit --role app --kind attach --limit 10000 --format json",
    "geminga config check geminga.toml",
    "geminga config check shared.toml --bind 10.0.0.2 --skip-key-files",
    "geminga config check broker.conf > geminga.toml",
    "geminga tokens create --subject app --secret-file token.secret --expires-in 30d",
    "geminga perf produce trial --size 1024 --seconds 10",
    "geminga perf consume trial",
    "geminga completions bash > ~/.local/share/bash-completion/completions/geminga",
];

pub fn added_to(root: Command) -> Command {
    add(root, &[])
}

fn add(command: Command, parents: &[&str]) -> Command {
    let name = command.get_name().to_owned();
    let path = [parents, &[&name]].concat();
    let mut own: Vec<_> =
        EXAMPLES.iter().copied().filter(|it| words(it).starts_with(&path)).collect();
    // A group shows one for each of its first commands.
    if command.has_subcommands() {
        own.dedup_by_key(|example| words(example)[path.len()]);
    }
    own.truncate(MOST_SHOWN);
    let rest = command.get_after_help().map(|it| format!("\n\n{it}")).unwrap_or_default();
    let command = command.after_help(format!("Examples:\n  {}{rest}", own.join("\n  ")));
    command.mut_subcommands(|it| add(it, &path))
}

/// Without what is the shell's.
fn words(example: &str) -> Vec<&str> {
    example.split(' ').skip_while(|&it| it != "geminga").take_while(|&it| it != ">").collect()
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_help_has_an_example_that_parses() {
        for example in EXAMPLES {
            Cli::try_parse_from(words(example))
                .unwrap_or_else(|error| panic!("{example}: {error}"));
        }
        let mut unseen = vec![("geminga".to_owned(), added_to(Cli::command()))];
        while let Some((path, mut command)) = unseen.pop() {
            unseen.extend(
                command
                    .get_subcommands()
                    .map(|it| (format!("{path} {}", it.get_name()), it.clone())),
            );
            let help = command.render_long_help().to_string();
            assert!(help.split_once("Examples:").unwrap().1.contains(&path), "{path}");
        }
    }
}
