# @package projection
clip: null
