#!/usr/bin/env bash
# Shows that the tests can fail: breaks a temporary copy of the library in each of
# the ways below, and requires a test to catch it. It needs Go and redis-server, and
# changes nothing in the repository.
#
# With an argument, it tries only the breakages whose name contains that text.
set -euo pipefail
cd "$(dirname "$0")/.."

# Calls "$1" for each breakage, with its name, the package and test in internal/test
# that must catch it, and one or more of: a file, text that is in it once, and what
# replaces that text.
each_breakage() {
  "$1" 'a quorum one too small' realtest/TestEveryPatternOfVotes \
    internal/quorum/quorum.go 'return n/2 + 1' 'return max(n/2, 1)'
  "$1" 'no drift' realtest/TestValidityCountsFromBeforeTheSetLessDrift \
    mutex.go 'now.Sub(start) - m.drift()' 'now.Sub(start)'
  "$1" 'elapsed time ignored' realtest/TestValidityCountsFromBeforeTheSetLessDrift \
    mutex.go 'm.ttl - now.Sub(start)' 'm.ttl + 0*now.Sub(start)'
  "$1" 'release without comparing the token' realtest/TestOnlyTheTokenCanExtendOrRelease \
    scripts.go 'if values[i] == ARGV[4 + i] then' 'if true then' \
    scripts.go " and redis.pcall('get', KEYS[1]) == ARGV[5]" ''
  "$1" 'Extend after expiry' realtest/TestExtendAfterExpiryFailsThoughTheKeysRemain \
    internal/hold/hold.go ' || time.Until(h.until) <= 0' '' \
    mutex.go '= until, prompt, ended' '= until.Add(time.Hour), prompt, ended'
  "$1" 'the guard ignored' realtest/TestOneRestartUnderAHoldOnThreeOfFive \
    internal/guard/guard.go 'inCharge >= minUptime ||' 'true ||'
  "$1" 'a fence accepted by a minority' realtest/TestAFenceNeedsAMajority \
    mutex.go 'case verdict == quorum.Won:' 'case verdict == quorum.Won, op == opFence && round.Tally()[quorum.Yes] > 0:'
  "$1" 'no order per key' realtest/TestAReleaseNeverOvertakesItsSet \
    scripts.go 'Key: c.m.lock.Key,' 'Key: format.NewToken(""),'
  "$1" "a merged release gives another's answer" compat/TestEachCallerInABatchGetsItsOwnAnswer \
    scripts.go 'then replies[i], mine[#mine + 1] = 1, KEYS[i] end' 'then replies[i], mine[#mine + 1] = 1, KEYS[i] else replies[i] = replies[i - 1] or 0 end'
  "$1" "a reader's extension without the guard" realtest/TestAReadersExtensionNeedsTheGuard \
    shared.go 'c.vote(c.scriptWith(c.key, c.key, readerExtendScript, c.m.ttl.Milliseconds()),' \
    'c.op(c.scriptWith(c.key, c.key, readerExtendScript, c.m.ttl.Milliseconds()), reply.Vote,'
  "$1" "a reader's release ignores the lock's value" realtest/TestAReadersLateReleaseLeavesAWriterAlone \
    internal/lua/lua.go 'return value == readersValue and (tonumber' 'return (tonumber'
  "$1" 'Adopt without its receipt' realtest/TestATicketWinsOnlyOnceThoughTheGiversSetsComeLate \
    handoff.go " or not redis.call('set', KEYS[2], '1', 'nx', 'px', ARGV[4])" ''
  "$1" 'separate fences for several names' realtest/TestSeveralNamesShareOneFence \
    multimutex.go 'return fence(ctx, holds)' \
    'var n int64; for i := range holds { f, _ := fence(ctx, holds[i:i+1]); n = max(n, f) }; return n, nil'
  "$1" 'guard: no founders' realtest/TestNewNodesVoteAtOnce \
    internal/guard/guard.go 'slices.Contains(g.founders, s.id)' 'slices.Contains(g.founders, "")'
  "$1" 'guard: every restarted node a founder' realtest/TestARestartFromASnapshotUnderAHoldOnThreeOfFive \
    internal/guard/guard.go 's.since == 0 && slices.Contains(g.founders, s.id)' 'slices.Contains(g.founders, s.id) || g.decided'
  "$1" "guard: the founders' record ignored" simtest/TestTheRecordOutlastsTheGuardOfAnEarlyRestart \
    internal/guard/founders.go 'wasUsed: hasRecord ||' 'wasUsed: hasRecord && false ||'
  "$1" 'guard: expired keys ignored' realtest/TestALoneNodeThatHasLoadedKeysIsNotNew \
    internal/guard/founders.go 'rdb_last_load_keys_expired:' 'nothing:'
  "$1" 'guard: founders of any age' simtest/TestNodesAreFoundersOnlyIfTheyStartWithinAMinute \
    internal/guard/founders.go 's.at.Sub(starts[0].at) > firstStart' 'false'
  "$1" 'guard: a silent node ignored' simtest/TestASetIsNotNewWhileANodeIsSilent \
    internal/guard/founders.go 'answered+refused == all' 'true'
  "$1" 'guard: a witnessed restart ignored' simtest/TestARestartCountsThoughTheFoundersWereUndecided \
    internal/guard/record.go 'g.sawChange = true' ''
  "$1" "guard: another server's record ignored" simtest/TestAfterAFailoverThatLosesAKeyRivalsLockOnlyAfterItsValidity \
    internal/guard/record.go 'stored.id != "" && stored.id != s.id' 'false'
  "$1" 'guard: the server before forgotten' simtest/TestARunningRivalNoticesAnAddressThatMovesToAnEmptyServer \
    internal/guard/record.go 'if ago < float64(surelyInCharge)' 'if false && ago < float64(surelyInCharge)'
  "$1" 'guard: a short lock cuts the record' simtest/TestTheRecordOfAServerOutlastsTheLongestLock \
    internal/guard/record.go 'max(s.life, stored.life)' 's.life' \
    internal/guard/record.go 'not life or tonumber(ARGV[3]) > tonumber(life)' 'true'
  "$1" 'guard: no renewal after a takeover' simtest/TestAJobKeepsItsLockThroughAFailover \
    internal/node/round.go 'guarded.Since.Before(r.op.KeptUntil[i])' 'guarded == nil'
  "$1" 'guard: any earlier yes will do' simtest/TestARestartedNodeThatHadMissedATTLOfRenewalsHasNoVote \
    internal/node/round.go 'guarded.Since.Before(r.op.KeptUntil[i])' 'guarded != nil && !r.op.KeptUntil[i].IsZero()'
  "$1" "guard: a rival's token ignored" simtest/TestAHolderLearnsOfARivalThatTheGuardHasNotStopped \
    internal/quorum/values.go 'a.Text == first[i].Text' 'a.Text == first[i].Text+"x"'
  "$1" 'guard: the third renewal too late' simtest/TestJobsSurviveARollingRestart \
    internal/hold/renewer.go 'p.Span/25*8' 'p.Span/3'
  "$1" 'guard: INFO asked for though denied' simtest/TestANodeThatCannotGiveInfoVotesAndIsAskedOnceAMinute \
    internal/guard/guard.go 'return time.Since(g.noInfoAt[i]) >= refreshAfter' 'return true'
  "$1" 'guard: a yes without its INFO' simtest/TestAYesWhoseInfoWasLostIsNoVote \
    internal/node/pipeline.go 'if !lost {' 'if !lost || true {'
  "$1" 'guard: a late yes without its INFO' simtest/TestAYesFromAResentPipelineNeedsItsInfo \
    internal/node/pipeline.go 'if !lost {' 'if !lost || true {'
  "$1" 'node: a restarted node disowns a release' simtest/TestWithTheGuardARestartedNodeDoesNotDisownARelease \
    internal/node/replies.go 'e.round.op.MinUptime > 0' 'false'
  "$1" 'node: a yes dropped after a resend' simtest/TestAYesCountsThoughItsPipelineWasResent \
    internal/node/replies.go 'if e.vote() == quorum.Yes' 'if false'
  "$1" 'node: no clean-up after a late SET' simtest/TestASetThatRunsAfterItsCleanupIsCleanedUpAgain \
    internal/node/replies.go 'e.round.kind != cleanup && !neverRan(e.Err)' 'false'
  "$1" 'node: a failed clean-up not repeated' simtest/TestAReleaseIsRepeatedAfterAnErrorThatPasses \
    internal/node/replies.go '!Permanent(e.Err) && e.cleansUp(node)' 'false'
  "$1" 'node: no backlog for an unanswered SET' simtest/TestNoStrayKeyAfterAThaw \
    internal/node/backlog.go ' || w.nodes[node].unanswered.Load() > 0' ''
  "$1" 'node: nothing resent' simtest/TestAHoldSurvivesAFirewallThatForgetsItsConnections \
    internal/node/breaker.go '!s.mayBeOnItsWay(p, now)' 'false'
  "$1" 'node: a large pipeline resent' simtest/TestHoldsSurviveOnALinkThatJustCarriesTheirRenewals \
    internal/node/breaker.go 'now.Sub(p.start) <= min(2*expected, p.deadline.Sub(p.start)/2)' 'expected < 0'
  "$1" 'node: no limit on attempts under way' simtest/TestABurstOfCallersOnNewClients \
    internal/node/window.go 'minWindow, maxWindow = 64,' 'minWindow, maxWindow = 4096,'
  "$1" 'node: no caller goes to the back' simtest/TestCallersWithDeadlinesGetThroughAnOverload \
    internal/node/window.go '!mayGoBack ||' 'true || !mayGoBack ||'
  "$1" 'node: a full server is tried every tick' simtest/TestNoCallFailsOnANodeThatAllowsOneConnection \
    internal/node/sender.go 'now.After(s.limitedUntil)' 'true'
  "$1" 'wait: the rank is ignored' simtest/TestOnlyTheFirstInTheQueueTriesALockThatPollsFindFree \
    internal/wait/poll.go 'max(rank, int(a.Rank))' '-1'
  "$1" 'wait: every waiter tries a free lock' simtest/TestAWaiterGetsAFreeLockPastAnyNumberOfDeadOnes \
    internal/wait/turn.go 'rank < free<<min(t.freePolls-1, mostDoublings)' 'true'
  "$1" 'wait: every poll is an attempt' simtest/TestAWaiterOnlyPollsWhileTheLockIsTaken \
    internal/wait/poll.go 'switch verdict {' 'if l.splits == 0 { l.wake(0) }; switch verdict {'
  "$1" 'wait: an attempt ends with its caller' simtest/TestAnAttemptOutlivesTheWaiterForWhomItBegan \
    internal/wait/line.go 'close(w.left)' 'close(w.left); l.interrupt()'
  "$1" 'wait: holds go to callers about to leave' simtest/TestAnOverloadedMultiMutexKeepsMoving \
    internal/wait/line.go 'needs += 2 * l.roundTrip' 'needs = 0'
  "$1" 'wait: no longer pause for a far process' simtest/TestAFarWaiterIsNotPassedOverForLong \
    internal/wait/lines.go 'end.Woken.Before(end.Since)' 'false'
  "$1" 'wait: a queue that moves is jumped' simtest/TestAWaiterDoesNotJumpAQueueThatMoves \
    internal/wait/turn.go ' || rank < t.lowestRank' ''
  "$1" 'wait: a lost race drops other wake-ups' simtest/TestAWaiterTriesThePermitForWhichItWasWoken \
    internal/wait/serve.go 'return woken == slot' 'return true'
  "$1" 'wait: a poll outweighs a wake-up' simtest/TestAWaiterTriesThePermitForWhichItWasWoken \
    internal/wait/poll.go 'random.Shuffle(free)' 'random.Shuffle(free); l.toTry = nil'
  "$1" 'wait: no spare permits are tried' simtest/TestAWaiterWhosePollsAreOutOfDateGetsAPermit \
    internal/wait/serve.go 'callers+l.spareSlots()' 'callers'
  "$1" 'wait: a losing waiter for a permit leaves' simtest/TestAWaiterThatKeepsLosingPermitsAsksToStayQueued \
    internal/wait/poll.go 'if l.keepsLosing() {' 'if l.keepsLosing() && l.lock.Slots == 1 {'
  "$1" 'wait: one permit ends the holding back' simtest/TestAProcessThatWinsOnePermitStillHoldsBackFromAnother \
    internal/wait/serve.go 'next.holdBackUntil = l.holdBackUntil' ''
  "$1" 'wait: a released permit is taken again' simtest/TestAProcessHoldsBackFromAPermitThoughOneNodeHasWokenIt \
    internal/wait/line.go ' && !slices.Contains(l.releasing, slot)' ''
  "$1" 'wait: a permit that was won is tried again' simtest/TestASlowerNodesWakeUpForAPermitThatWasWonIsDropped \
    internal/wait/serve.go 'l.dropWakeUps(slot); len' 'len'
  "$1" 'wait: a losing waiter leaves the queue' realtest/TestAWaiterThatKeepsLosingStaysQueuedWhenWoken \
    internal/lua/lua.go 'if score % 1 > 0 then' 'if false then'
  "$1" 'wait: a losing writer lets readers in' realtest/TestAWriterThatKeepsLosingKeepsReadersOut \
    internal/wait/scripts.go ' or keepsLosing and value' ''
  "$1" 'wait: a wavering rank counts as moving' simtest/TestARankThatWaversIsNotAQueueThatMoves \
    internal/wait/turn.go 'if rank < 0 {' 'if t.lowestRank = rank; rank < 0 {'
  "$1" 'wait: a writer blocks a free lock' simtest/TestAWriterThatTheGuardHoldsBackLetsReadersIn \
    internal/wait/scripts.go 'keepsLosing and value' 'keepsLosing'
  "$1" "wait: another writer's key is deleted" simtest/TestALosingWriterThatGivesUpLeavesAnOlderOnesKey \
    internal/wait/queues.go 'deleteWriterKeyScript.Call(1, format.WriterKey(l.lock.Key), ls.channel)' 'node.Command{Args: []any{"del", format.WriterKey(l.lock.Key)}}'
  "$1" "wait: a permit's minimum hold ends unseen" simtest/TestMinimumHoldsDoNotStarveAWaiterForAPermit \
    internal/wait/scripts.go ', left[rank + 1]}' '}'
  "$1" 'wait: all await the same minimum hold' simtest/TestWaitersGetPermitsInTurnAsTheirMinimumHoldsEnd \
    internal/wait/scripts.go 'left[rank + 1]' 'left[1]'
  "$1" 'wait: a busy semaphore never polls' simtest/TestABusyLineFindsPermitsThatOthersHaveFreed \
    internal/wait/serve.go ' || l.lock.Slots > 1 && l.pollIsDue()' '' \
    internal/wait/line.go 'l.polling && l.lock.Slots == 1' 'l.polling'
  "$1" 'wait: no longer timeout after a failure' simtest/TestLockGivesSlowNodesLongerEachTime \
    internal/wait/outage.go 'min(o.failures, 8)' '0'
  "$1" 'wait: an outage ends a bounded wait' simtest/TestMaxWaitLastsThroughALongOutage \
    internal/wait/outage.go 'if w.Patient {' 'if false {'
  "$1" 'wait: subscriptions never end' simtest/TestSubscriptionsEndWhenNobodyWaits \
    internal/wait/queues.go 'defer unsubscribe()' '_ = unsubscribe'
  "$1" 'wait: a poll for each TryLock' simtest/TestTryLocksOnAFullSemaphoreShareTheirPolls \
    internal/wait/try.go 'if p == nil {' 'if p != nil { ls.mu.Unlock(); ls.sendPoll(c, nil, c.NodeTimeout).Wait(ctx); ls.mu.Lock() } else {'
  "$1" "wait: a writer's key lapses between polls" simtest/TestAWriterWithAShortTTLIsNotStarvedByReaders \
    internal/wait/poll.go 'if hasReaders(answers) {' 'if false {'
  "$1" 'wait: a password that worked is permanent' simtest/TestAStandbyOutlastsABadCertificateOrPassword \
    internal/node/errors.go ' && !errors.Is(err, errWorkedBefore)' ''
  "$1" 'wait: a wrong password is an outage' simtest/TestACertificateOrPasswordThatWasNeverRightFailsAtOnce \
    internal/node/sender.go 's.node.hasAnswered.Load() && ' ''
  "$1" 'wait: a standby polls at full rate' simtest/TestAStandbyCostsUnderTenCommandsASecond \
    internal/wait/poll.go 'if l.standsBy(round) {' 'if false {'
  "$1" 'wait: slow polls with no subscription' simtest/TestAWaiterKeepsItsPollRateUnlessItIsAStandby \
    internal/wait/poll.go ' && l.all.nodes.Listens()' ''
  "$1" 'wait: slow polls outside the queue' simtest/TestAWaiterKeepsItsPollRateUnlessItIsAStandby \
    internal/wait/poll.go 'key.Rank >= 0 && ' ''
  "$1" 'wait: slow polls with no known expiry' simtest/TestAWaiterKeepsItsPollRateUnlessItIsAStandby \
    internal/wait/poll.go 'key.Left >= 0 && ' ''
  "$1" 'wait: slow polls for a permit' simtest/TestAWaiterKeepsItsPollRateUnlessItIsAStandby \
    internal/wait/poll.go ' && l.lock.Kind != Permits' ''
  "$1" 'wait: slow polls while holders change' simtest/TestAWaiterKeepsItsPollRateUnlessItIsAStandby \
    internal/wait/poll.go 'key.Text != l.holder' 'false'
  "$1" 'wait: polls pass no window' simtest/TestWaitersDoNotJamANarrowLink \
    internal/wait/poll.go 'l.all.nodes.Polls.Admit(ctx, l.lock.Key, timeout)' '(*node.Round)(nil), true' \
    internal/wait/poll.go 'l.all.nodes.Polls.Finish(round)' ''
  "$1" "wait: polls share the attempts' window" simtest/TestWaitersDoNotJamANarrowLink \
    internal/node/group.go 'g.timers.New =' 'g.Polls = g.Attempts; g.timers.New ='
  "$1" 'wait: lines do not hear of a recovery' simtest/TestAllLinesHearThatAnOutageIsOver \
    internal/wait/outage.go 'other.pollWithin(0)' ''
  "$1" 'wait: cancellations are not foreseen' simtest/TestAnOverloadedMultiMutexKeepsMovingIfItsCallersAreCancelled \
    internal/wait/line.go 'l.patience > 0' 'false'
  "$1" 'node: a split vote waits for a dead node' simtest/TestASplitVoteDoesNotWaitForANodeThatIsKnownToBeDead \
    internal/node/breaker.go 'now.Sub(s.failedAt)-s.silence(now)' 'now.Sub(s.failedAt)'
  "$1" "a taker leaves the giver's token" realtest/TestATakerReplacesOrRemovesTheGiversToken \
    handoff.go '(not value or value == ARGV[3])' '(not value)'
  "$1" 'READONLY reworded for readers' compat/TestReadersFollowAnAddressToANewMaster \
    internal/lua/lua.go "string.find(reply.err, 'READONLY', 1, true)" 'false'
  "$1" 'a minimum hold stays on its nodes' realtest/TestAMinimumHoldAlsoGoesToNodesThatHaveNoKey \
    scripts.go "and ARGV[4] == '1'" 'and false'
  "$1" 'no more time after a pause' simtest/TestATickRunsThoughItsConnectionsAreColdOrForgotten \
    internal/node/round.go 'left > timeout &&' 'false &&'
  "$1" 'no more time for Extend after a pause' simtest/TestAHolderIsAnsweredThoughItsConnectionsWereForgottenDuringAStep \
    mutex.go '= until, prompt, ended' '= time.Now().Add(m.timeout), prompt, ended'
  "$1" 'more time for the guard after a pause' simtest/TestAnAttemptDoesNotWaitLongerForTheGuardToJudgeANo \
    internal/node/round.go 'spared = &r.saidYes' ''
  "$1" 'wait: both hold back through a pause' simtest/TestAProcessThatIsRefusedStopsHoldingBack \
    internal/wait/serve.go 'f.Votes.Tally()[quorum.Yes] == 0' 'false'
  "$1" 'ForceUnlock without comparing the token' realtest/TestForceUnlockSparesAHolderThatCameAfterItsRead \
    revoke.go 'local same = value == ARGV[1]' 'local same = true'
  "$1" 'List hides a lock that needs a silent node' realtest/TestListShowsALockWhoseMajorityNeedsANodeThatIsDown \
    list.go '!= quorum.Refused' '== quorum.Won'
  "$1" 'a shard taken for the whole cluster' compat/TestOpenReachesAClusterOnlyByItsURL \
    internal/node/shards.go 'if moved(reply.Err()) {' 'if moved(reply.Err()) && false {'
  "$1" 'a paused job is still alive' realtest/TestAPausedJobsContextHasEndedWithItsValidity \
    internal/hold/renewer.go 'c.renewer.hold.State() == Lost' 'false'
}

die() {
  echo "mutate.sh: $*" >&2
  exit 1
}

[ $# -le 1 ] || die "usage: mutate.sh [PART OF A NAME]"
wanted=${1-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
log=$work/log
mkdir "$work/intact"
cp -R go.mod go.sum ./*.go docs internal redlocktest "$work/intact"

# Replaces $2 with $3 in the copy's file $1.
replace() {
  local file=$work/copy/$1 text
  text=$(<"$file")
  [[ $text == *"$2"* ]] || die "$1 no longer contains: $2"
  [[ ${text#*"$2"} != *"$2"* ]] || die "$1 contains more than once: $2"
  printf '%s\n' "${text%%"$2"*}$3${text#*"$2"}" >"$file"
}

fresh_copy() {
  rm -rf "$work/copy"
  cp -R "$work/intact" "$work/copy"
}

# Compiles apart from running, so that a compile error never counts as a catch. Most of
# the time goes here, so the copy is not optimised.
compile() {
  go -C "$work/copy" test -c -vet=off -gcflags='./...=-N -l -dwarf=false' -ldflags=-w -o "$work/$1" "./internal/test/$1"
}

# Runs test $2 of package $1 until it fails, at most $3 times. With CI set, a missing server
# fails a test and does not skip it.
run_test() {
  (cd "$work/copy/internal/test/$1" &&
    CI=true "$work/$1" -test.v -test.timeout 2m -test.run "^$2\$" -test.count "$3" -test.failfast) >"$log" 2>&1
}

passes_unbroken() {
  local package=${2%/*} test=${2#*/}
  [ -x "$work/$package" ] || compile "$package"
  if ! run_test "$package" "$test" 1 || ! grep -q "^--- PASS: $test " "$log"; then
    cat "$log" >&2
    die "$test does not pass on the unbroken library"
  fi
}

apply() {
  shift 2
  fresh_copy
  while [ $# -gt 0 ]; do
    replace "$1" "$2" "$3"
    shift 3
  done
}

is_caught() {
  local name=$1 package=${2%/*} test=${2#*/}
  apply "$@"
  compile "$package" || die "$name: the broken copy does not compile"
  # The order of goroutines varies, and can hide a breakage from a single run.
  if run_test "$package" "$test" 3; then
    printf 'SURVIVED  %-42s  %s\n' "$name" "$test"
    survivors=$((survivors + 1))
  elif grep -q "^--- FAIL: $test " "$log"; then
    printf 'caught    %-42s  %s\n' "$name" "$test"
    awk '$1 == "Error:" { $1 = ""; print "         " substr($0, 1, 110); exit }' "$log"
  else
    cat "$log" >&2
    die "$name: $test ended without a verdict"
  fi
}

# Calls $action for a breakage that is wanted.
if_wanted() {
  [[ $1 == *"$wanted"* ]] || return 0
  picked=$((picked + 1))
  "$action" "$@"
}

# This takes no time, so an entry that a change has outdated shows at once.
picked=0
action=apply each_breakage if_wanted
[ "$picked" -gt 0 ] || die "no breakage has \"$wanted\" in its name"

fresh_copy
action=passes_unbroken each_breakage if_wanted
echo "The tests pass on the unbroken library."

survivors=0
action=is_caught each_breakage if_wanted
[ "$survivors" = 0 ] || die "$survivors breakages survived"
echo "Every breakage was caught."
