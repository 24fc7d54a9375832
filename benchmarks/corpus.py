"""Findings and fixes by rule on public MXNet code, and agreement with the model-labelled sites.

The folder holds the three repositories that docs/benchmarks.md names.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

CODES_OF_KIND = {
    "unhybridized": ["MX101"],
    "block": ["MX102"],
    "sequential": ["MX103"],
    "static": ["MX104"],
    "sync": ["MX201", "MX202", "MX204"],
    "workers": ["MX301"],
}


def check(repository):
    command = [sys.executable, "-m", "mxlint", "check", "--no-cache", "--exit-zero"]
    output = subprocess.check_output([*command, "--output-format", "json"], cwd=repository)
    return [{**each, "repo": repository.name} for each in json.loads(output)]


def print_counts(findings):
    counts = Counter((each["code"], each["fix"] and each["fix"]["safety"]) for each in findings)
    print("| Rule | Findings | Safe fix | Unsafe fix |\n|---|---|---|---|")
    for code, total in sorted(Counter(each["code"] for each in findings).items()):
        print(f"| {code} | {total} | {counts[code, 'safe']} | {counts[code, 'unsafe']} |")


def print_agreement(findings, labels):
    places = {(each["repo"], each["path"], each["line"], each["code"]) for each in findings}
    outcomes = Counter()
    for label in labels:
        site = label["repo"], label["path"], int(label["line"])
        is_reported = any((*site, code) in places for code in CODES_OF_KIND[label["kind"]])
        outcomes[label["verdict"], is_reported] += 1
    right, wrong, missed = (
        outcomes["report", True],
        outcomes["quiet", True],
        outcomes["report", False],
    )
    print(f"\n{len(labels)} sites: {right} reported rightly, {wrong} wrongly, {missed} missed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with Path(__file__).with_name("labels.tsv").open(encoding="utf-8") as file:
        labels = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    repositories = [folder / name for name in sorted({label["repo"] for label in labels})]
    if missing := [each.name for each in repositories if not each.is_dir()]:
        parser.error(f"{folder} lacks {', '.join(missing)}")
    findings = [finding for each in repositories for finding in check(each)]
    print_counts(findings)
    print_agreement(findings, labels)


if __name__ == "__main__":
    main()
