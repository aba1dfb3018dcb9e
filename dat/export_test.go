package dat

// Constants returns every value that has a name, by that name.
func Constants() map[string]uint32 {
	all := make(map[string]uint32)
	collect(all, returnNames)
	collect(all, eventNames)
	collect(all, statusNames)
	collect(all, opNames)
	collect(all, stateNames)
	collect(all, closeNames)
	collect(all, scopeNames)
	collect(all, streamNames)
	collect(all, completionNames)
	collect(all, privilegeNames)
	return all
}

func collect[T number](all map[string]uint32, names map[T]string) {
	for value, name := range names {
		all[name] = uint32(value)
	}
}
