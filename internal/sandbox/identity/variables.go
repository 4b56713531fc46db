package identity

// Variables returns those in which programs look for the name of their user.
func (u Account) Variables() []string { return []string{"USER=" + u.name, "LOGNAME=" + u.name} }
