import forumsum as fs

PRE_NORM_BART = fs.get_model_family("bart").derive(
    "pre_norm_bart",
    architecture={"norm_first": True, "hidden_size": 32, "ffn_size": 48, "heads": 4, "head_size": 8},
    prefix="ask ",
    model_type="mbart",
    model_class="MBartForConditionalGeneration",
)
fs.register_model_family(PRE_NORM_BART)
