package quorum

// Commonest returns the Text that most Yes votes share, and their number.
func Commonest(answers []Answer) (text string, count int) {
	for _, a := range answers {
		n := 0
		for _, other := range answers {
			if other.Vote == Yes && other.Text == a.Text {
				n++
			}
		}
		if n > count {
			text, count = a.Text, n
		}
	}
	return text, count
}

// Agreement is Won if a majority votes Yes with the same Text, and Refused if no
// majority can have one Text, whatever the nodes that failed have.
func Agreement(t Tally, answers []Answer) Verdict {
	_, n := Commonest(answers)
	return Confirm(t.withYes(n), nil)
}

// Vacancy decides a poll as Acquire would for its best slot. Each
// Text has a byte for each slot, which is '1' if the slot is free on that node.
func Vacancy(t Tally, answers []Answer) Verdict {
	best := 0
	for _, n := range countFree(answers) {
		best = max(best, n)
	}
	return Acquire(t.withYes(best), nil)
}

// FreeSlots returns the slots that a poll found free on a majority.
func FreeSlots(answers []Answer) (slots []int) {
	for slot, n := range countFree(answers) {
		if n >= Majority(len(answers)) {
			slots = append(slots, slot)
		}
	}
	return slots
}

func countFree(answers []Answer) (counts []int) {
	for _, a := range answers {
		if a.Vote != Yes {
			continue
		}
		counts = append(counts, make([]int, max(0, len(a.Text)-len(counts)))...)
		for slot := range len(a.Text) {
			if a.Text[slot] == '1' {
				counts[slot]++
			}
		}
	}
	return counts
}

// withYes turns all but n of the Yes votes into No.
func (t Tally) withYes(n int) Tally {
	t[Yes], t[No] = n, t[No]+t[Yes]-n
	return t
}

// ConfirmAgain is Confirm for a later round than first. A node that abstains counts as a no if it
// has had the same value in the way both times.
func ConfirmAgain(first []Answer) Rule {
	return func(t Tally, answers []Answer) Verdict {
		for i, a := range answers {
			if a.InTheWay() && a.Text == first[i].Text {
				t[Abstain], t[No] = t[Abstain]-1, t[No]+1
			}
		}
		return Confirm(t, nil)
	}
}

// InTheWay reports whether a node has abstained from a renewal, and has another value than the token.
func (a Answer) InTheWay() bool { return a.Vote == Abstain && a.Text != "" }
