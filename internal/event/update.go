package event

// SharesAwaitStart reports that lockrun box update has changed the shares of a box that is running with the old ones.
type SharesAwaitStart struct{ Box string }

func (e SharesAwaitStart) Message() string {
	return "box " + e.Box + " keeps its present shares until it is stopped and started again"
}
