# shellcheck shell=bash
# Runs commands against a deadline, and writes a report of them. A failure goes into the report, and the rest still runs.

# open_report FOLDER SECONDS PATIENCE TITLE: the deadline counts from the script's start. PATIENCE multiplies each
# command's own limit.
open_report() {
    report_folder=$1 report_deadline=$2 report_patience=$3
    report=$1/report.md
    report_commands=0
    report_failures=0
    mkdir -p "$report_folder"
    echo "# $4" >"$report"
}

say() {
    printf '\n%s\n' "$1" | tee -a "$report"
}

heading() {
    say "## $1"
}

fail() {
    report_failures=$((report_failures + 1))
    say "**FAILED.** $1"
}

quote() {
    { printf '\n````\n' && cat && printf '````\n'; } | tee -a "$report"
}

# run_logged SECONDS COMMAND...: leaves the command's standard output in $latest_output, and its standard error beside it.
run_logged() {
    local status=0 left=$((report_deadline - SECONDS)) name
    printf -v name %02d $((++report_commands))
    latest_output=$report_folder/$name.txt
    latest_errors=$report_folder/$name.errors.txt
    : >"$latest_output"
    if [[ $left -le 0 ]]; then
        fail "There was no time left to run it."
        return 1
    fi
    timeout --kill-after 5 $(($1 < left ? $1 : left)) "${@:2}" >"$latest_output" 2>"$latest_errors" || status=$?
    if [[ $status -ne 0 ]]; then
        [[ $status -ne 124 ]] || status="124: it ran out of time"
        fail "Its status is $status. All its output is in $name.txt and $name.errors.txt, which end so:"
        tail --quiet --lines 40 "$latest_output" "$latest_errors" | quote
        return 1
    fi
}

# check TITLE SECONDS COMMAND...: reports the command's output and its warnings.
check() {
    local began=$SECONDS
    heading "$1"
    if run_logged $(($2 * report_patience)) "${@:3}"; then
        { cat "$latest_output" && { grep '^warning' "$latest_errors" || true; } | sort -u; } | quote
        say "It took $((SECONDS - began)) s."
    fi
}

# quietly TITLE COMMAND...: reports only how long it took, and returns its failure.
quietly() {
    local began=$SECONDS
    heading "$1"
    run_logged "$report_deadline" "${@:2}" && say "It took $((SECONDS - began)) s."
}

# Ends the script.
close_report() {
    say "Failures: $report_failures"
    echo "The report is $report" >&2
    exit $((report_failures > 0))
}
