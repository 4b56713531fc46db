package onhost

// optionThatNeedsMounts returns the first option that only a mount can enforce, or "".
func (h *sandbox) optionThatNeedsMounts() string {
	switch p := h.Policy; {
	case p.Repo != "":
		return p.Cite("repo")
	case len(p.Hide) > 0:
		return p.Cite("hide")
	case len(p.Protect) > 0:
		return p.Cite("protect")
	case len(p.Tmpfs) > 0:
		return p.Cite("tmpfs")
	}
	return ""
}
