//! Turns each case into a test.

/// Defines the suite's tests for one [`Fixture`](crate::conformance::Fixture), in the current module.
///
/// `conformance!(Mine)` defines them all, and `conformance!(Mine: basics, peers)` some groups.
/// Attributes before the fixture go on each test: `conformance!(#[ignore = "needs a device"] Mine)`.
///
/// | Group | Needs |
/// |---|---|
/// | `basics` | One link, which may lead back to the same worker |
/// | `peers` | Several workers, whose links can be closed and made again |
/// | `listeners` | `listen`, and a name that has `Display` and `FromStr` |
/// | `wakeup` | `arm`, and a descriptor that is [watched](crate::TransportSetup::watch) |
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])* $fixture:ty) => {
        $crate::conformance!($(#[$attribute])* $fixture: basics, peers, listeners, wakeup);
    };
    ($(#[$attribute:meta])* $fixture:ty: $($group:ident),+) => {
        type ConformanceFixture = $fixture;
        $crate::conformance_cases!(groups [$(#[$attribute])*] $($group)+);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! conformance_cases {
    (groups $attributes:tt $($group:ident)+) => {
        $($crate::conformance_cases!($group $attributes);)+
    };
    (topics $attributes:tt $($topic:ident { $($case:ident)+ })*) => {
        $(mod $topic { $($crate::conformance_cases!(case $attributes $topic $case);)+ })*
    };
    (case [$(#[$attribute:meta])*] $topic:ident $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            let stage = $crate::conformance::Stage::of::<super::ConformanceFixture>();
            $crate::conformance::cases::$topic::$case(stage);
        }
    };
    (basics $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
            active {
                every_length_arrives_in_send_order_with_its_header
                kept_message_stays_readable_and_holds_its_credit
                large_message_that_is_not_kept_is_declined
                handler_fetches_a_large_message_into_its_own_buffer
                paused_endpoint_holds_its_messages_in_order
                unknown_id_is_counted_and_dropped
                message_whose_handler_panics_counts_as_delivered
                null_handler_holds_messages_for_the_next_real_one
            }
            atomics {
                every_operation_works_at_both_widths_fetching_or_not
                basic_atomics_use_all_64_bits
                misaligned_atomic_is_an_error_that_changes_nothing
            }
            counters {
                messages_and_bytes_are_counted_once_in_every_protocol
                refusals_stalls_queues_and_pools_are_counted
                remote_operations_are_counted_once
            }
            credit {
                flood_of_unmatched_messages_meets_back_pressure_and_drains_in_order
                send_that_is_short_of_bytes_announces_itself
                smallest_credit_carries_every_length
                store_that_grows_never_stalls_its_sender
                requests_and_regions_grow_when_they_are_full
                more_gets_than_reply_slots_wait_their_turn
            }
            data {
                every_length_is_sent_in_every_shape
                every_length_is_received_in_every_shape
                every_length_is_put_and_got_in_every_shape
                failure_to_pack_fails_the_send_and_delivers_nothing
                failure_to_unpack_fails_the_receive_alone
                data_is_finished_once_when_it_is_refused_or_cancelled
            }
            immediate {
                every_length_up_to_the_limit_is_copied_or_built_in_place
                closure_that_fails_panics_or_overstates_sends_nothing
                refused_send_has_no_effect_and_writable_follows
                send_that_promised_more_leaves_without_it
                long_stream_arrives_in_order_while_counters_wrap
            }
            matching {
                arrival_takes_the_earliest_receive_that_matches
                receive_takes_the_earliest_arrival_that_matches
                tag_spaces_never_match_each_other
                messages_match_in_send_order_whatever_their_protocol
                unreceived_large_message_does_not_hold_up_small_ones
                claim_hides_a_message_until_it_is_fetched_or_discarded
                cancelled_receive_takes_nothing_and_a_matched_one_is_too_late
            }
            ordering {
                message_after_a_fence_finds_the_data
                message_after_a_flush_finds_the_data
                notification_finds_the_data
                fence_orders_operations_that_take_different_lanes
                each_flush_waits_for_what_came_before_it_alone
                send_without_credit_keeps_a_flush_pending
                error_is_reported_by_the_next_flush_and_by_no_other
            }
            pending {
                no_form_of_send_overtakes_a_queued_one
                send_from_a_handler_does_not_overtake_a_queued_one
                purge_cancels_each_queued_request_once_and_in_order
                cancel_takes_one_send_out_of_the_queue
            }
            remote {
                put_of_every_length_changes_its_range_alone
                get_of_every_length_reads_its_range
                numbered_region_is_reached_by_its_number_until_it_ends
                confirmation_reports_its_own_puts_and_passes_a_long_message
                unaligned_get_leaves_the_bytes_around_its_destination
                immediate_put_is_copied_up_to_the_limit
                range_out_of_bounds_is_an_error_that_changes_nothing
                missing_right_is_an_error_that_changes_nothing
                stale_key_is_an_error_that_changes_nothing
                region_comes_back_under_traffic_and_is_not_written_again
                many_regions_are_in_use_at_once
            }
            requests {
                completion_goes_to_test_or_to_the_handler_and_never_to_both
                handle_is_stale_although_its_entry_is_used_again
                exhausted_pool_refuses_with_the_buffer_and_recovers
                forgotten_request_drops_its_completion_and_not_its_transfer
                request_is_still_pending_after_a_wait_has_timed_out
            }
            scopes {
                every_length_is_sent_from_borrowed_memory
                every_length_is_received_and_fetched_into_borrowed_memory
                puts_and_gets_use_borrowed_memory
                leaving_cancels_what_it_can_and_waits_for_the_rest
                leaving_by_panic_does_the_same
                leaving_cancels_a_queued_send_and_says_so
                wait_ends_at_the_deadline_and_the_endpoint_goes_on
            }
            tagged {
                every_length_arrives_in_a_posted_receive
                every_length_arrives_unexpected
                every_length_arrives_between_every_kind_of_memory
                both_sides_send_every_length_at_once
                probe_and_completion_give_source_tag_extra_bits_and_length
                truncation_fills_the_buffer_and_the_sender_succeeds
                synchronous_send_completes_only_when_a_receive_has_matched
                synchronous_send_succeeds_at_every_length_truncated_or_not
                many_long_messages_are_in_flight_at_once
            }
        }
    };
    (peers $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
            closing {
                close_delivers_everything_and_then_says_closed
                what_a_close_promised_outlives_the_sender_and_its_unread_input
                close_discards_further_input
                both_sides_close_at_once
                close_during_wireup_still_delivers
                close_that_cannot_flush_times_out_and_the_peer_sees_a_failure
                replies_pass_and_close_ends_when_both_stores_are_full
                endpoint_can_be_closed_and_connected_again_and_again
            }
            crowd {
                receive_with_a_source_takes_that_peers_messages_alone
                paused_and_flooding_peers_delay_no_other
                endpoint_that_cannot_send_starves_no_other
                other_endpoints_carry_on_when_a_peer_is_lost
                flushed_put_is_visible_to_another_peer
                peers_and_the_owner_add_to_one_counter_and_no_update_is_lost
            }
            failure {
                forced_close_cancels_what_is_outstanding_and_the_peer_sees_a_failure
                lost_peer_fails_its_requests_and_leaves_its_whole_messages
                half_received_message_ends_whole_or_with_an_error
                handler_can_release_the_endpoint_whose_message_it_reads
                region_comes_back_when_an_attached_peer_is_lost
            }
            fairness {
                endless_streams_both_ways_hold_up_no_other_operation
            }
            frozen {
                full_link_refuses_and_everything_arrives_when_the_peer_goes_on
                close_with_a_full_link_ends_by_its_deadline
                close_during_wireup_ends_by_its_deadline
                gets_whose_replies_are_never_read_cost_bounded_memory
                scope_fails_the_endpoint_that_holds_its_memory_at_the_deadline
                buffers_are_untouched_once_a_forced_close_has_given_them_back
            }
            wireup {
                sends_wait_for_wireup_in_order
                each_side_learns_identity_private_data_and_transport
                connecting_to_a_connected_worker_gives_the_same_endpoint
                simultaneous_connect_gives_one_endpoint_each_and_loses_nothing
                restarted_peer_is_a_new_peer
                worker_with_no_endpoint_left_refuses_and_goes_on
            }
        }
    };
    (listeners $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
            listeners {
                listener_shows_the_request_and_its_endpoint_outlives_it
                client_sees_a_rejection_as_such
                request_waits_while_the_handler_holds
                client_retries_an_absent_listener_until_its_deadline
                name_in_use_is_an_error_and_its_listener_goes_on
            }
        }
    };
    (wakeup $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
            wakeup {
                both_sides_sleep_between_messages_of_every_length
                sleeping_target_serves_remote_operations
                room_to_send_wakes_the_sender
                connection_close_and_death_wake_the_sleeper
                due_timer_wakes_the_sleeper
                arming_fails_while_there_is_work
                idle_descriptor_stays_quiet_until_a_signal
                wait_returns_for_a_message_and_otherwise_times_out
            }
        }
    };
}
