import jax

import forumsum as fs


class SecondBest(fs.DecodingStrategy):
    def select_next_token(self, logits, context):
        _, token_ids = jax.lax.top_k(logits, 2)
        return token_ids[1]
