"""A pytest plugin that marks what `scripts/test quick` leaves out. Other stages run it all.

An entry is a folder, a file, a test, or one case of a test, beneath tests/. One list makes the
time budget easy to review; a test may also carry either marker itself.
"""

import pytest

FRAMEWORK = [
    "agents/test_claude.py",
    "agents/test_codex.py",
    "agents/test_every_agent.py",
    "agents/test_model_keys.py",
    "authoring/learn/test_learn_crew.py",
    "bridges/gateway/test_clients.py",
    "bridges/gateway/test_sdk_types.py",
    "bridges/mcp/links/test_real_http.py",
    "bridges/mcp/test_launchers.py",
    "bridges/mcp/test_relay.py::test_a_server_that_reads_beyond_its_call_is_stopped_and_attributed",
    "bridges/mcp/test_tasks.py::test_the_tasks_that_an_older_client_asks_for",
    "daemon/network/egress/test_clients.py",
    "policy/rego/test_builtins.py::test_that_is_what_opa_gives",
    "policy/rego/test_decisions.py::test_the_same_file_through_a_real_opa_server",
    "shim/adapters",
    # uvloop is installed with the frameworks.
    "shim/test_attribution.py::test_overlapping_calls[uvloop]",
    "shim/test_attribution.py::test_uvloop_looks_up_names_for_the_call_that_asks",
    "shim/test_attribution.py::test_work_that_is_handed_on[usual-uvloop]",
    "shim/test_attribution.py::test_work_that_is_handed_on[thread-uvloop]",
    "shim/test_confinement.py::test_threads_tasks_and_children_are_confined[usual-uvloop]",
    "shim/test_confinement.py::test_threads_tasks_and_children_are_confined[thread-uvloop]",
]

SLOW = [
    # podman, QEMU, Chromium and ClickHouse
    "bridges/containers/test_podman.py",
    "guest",
    "store/export/shipping/test_clickhouse.py",
    "ui/report/test_page.py::test_hostile_text_stays_text",
    "ui/report/test_page.py::test_timeline_tree_and_filter",
    # Package builds, pip, uv and npm
    "packaging/test_installed.py",
    "analysis/threats/test_file_effects.py::test_ordinary_work_raises_none",
    "policy/test_coding.py::test_everyday_work_has_no_breach",
    "policy/test_coding.py::test_the_rest_of_home_stays_closed",
    "sandbox/test_ordinary_work.py::test_a_package_install_from_a_local_index",
    # Floods and large stores
    "behaviour/test_load.py",
    "store/evidence/test_prune.py::test_max_size_shrinks_the_file_and_keeps_the_newest",
    "store/query/test_reader.py::test_queries_take_no_more_steps_in_a_store_40_times_as_large",
    "ui/feeds/test_follower.py::test_opening_costs_the_same_on_a_store_ten_times_the_size",
    # Generated and exhaustive cases
    "authoring/test_one_verdict.py",
    "authoring/test_simulate_agrees.py",
    "behaviour/test_matcher.py",
    "policy/language/test_builder.py::test_any_text_is_read_back_as_itself",
    "policy/matching/test_automata.py::test_programs_and_arguments_agree_with_the_reference",
    "policy/matching/test_automata.py::test_tables_and_rule_names_agree_with_the_reference",
    "store/evidence/test_bundle.py::test_changing_any_byte_fails",
    "store/evidence/test_verify.py::test_deleting_any_record_is_found",
    "store/evidence/test_verify.py::test_editing_any_column_of_any_table_names_that_record",
    "store/evidence/test_verify.py::test_inserting_a_record_anywhere_is_found",
    "store/query/test_reader.py::test_event_filters_agree_with_filtering_by_hand",
    "undo/test_random_changes.py",
    "ui/screen/lists",
    "ui/screen/test_watch.py::test_hostile_text_stays_text_on_every_page",
    "undo/accounts/test_tally.py",
    "undo/accounts/test_undos.py",
    # A daemon, a gateway, a shipper or pytest itself is started for each case
    "analysis/threats/test_file_effects.py::test_a_new_daemon_catches_up",
    "authoring/allow/test_allow.py",
    "behaviour/test_asking.py",
    "behaviour/test_requests_on_record.py",
    "sandbox/secrets/test_in_a_run.py",
    "behaviour/faults/test_kill_switch.py",
    "behaviour/faults/test_store_faults.py",
    "daemon/attached/test_cgroups.py",
    "daemon/calls/test_oversized.py",
    "daemon/network/test_last_lookups.py",
    "daemon/recording/storing",
    "behaviour/test_durability.py",
    "behaviour/test_on_call.py",
    "behaviour/test_sessions.py",
    "behaviour/test_starting.py",
    "bridges/gateway/test_gateway.py::test_alone_it_leaves_a_sound_record_no_key_and_no_daemon",
    "bridges/gateway/test_gateway.py::test_bad_options",
    "cli/reading/test_recorded_run.py",
    "cli/reading/test_tools.py",
    "cli/support/test_prevention.py",
    "daemon/recording/test_intake.py",
    "packaging/test_no_skips.py",
    "store/export/shipping/test_ship.py",
    "store/export/test_traces.py",
    # A run is started for each case. The modules whose tests share one run stay in.
    "analysis/test_grant_use.py",
    "authoring/learn/test_learn.py",
    "authoring/test_simulate.py",
    "behaviour/test_detached.py",
    "behaviour/test_outcomes.py",
    "behaviour/test_responses.py",
    "bridges/mcp/test_retries.py",
    "bridges/mcp/test_tasks.py",
    "bridges/test_hook.py",
    "daemon/agents",
    "daemon/network/egress/test_faults.py",
    "daemon/network/test_like_glibc.py",
    "daemon/network/test_long_runs.py",
    "cli/undoing",
    "policy/test_in_a_run.py",
    "sandbox/supervisor",
    "sandbox/test_tampering.py",
    "sandbox/warden",
    "shim/test_body.py",
    "shim/test_following.py",
    "shim/test_streams.py",
    "shim/test_unknown_releases.py",
    "ui/test_file_lines.py",
    "ui/test_with_daemon.py",
    "undo/patches",
    "undo/test_extended.py",
    "undo/restore",
    "upgrade/test_adoption.py",
]


def covers(entry: str, nodeid: str) -> bool:
    name = f"tests/{entry}"
    return nodeid == name or nodeid.startswith((f"{name}/", f"{name}::", f"{name}["))


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        for marker, entries in (("framework", FRAMEWORK), ("slow", SLOW)):
            if any(covers(entry, item.nodeid) for entry in entries):
                item.add_marker(marker)
